/* Checks a JSON object that a caller sent. A member that is null counts as absent, and one that is
 * not listed is refused, so that no option is ignored. */
#pragma once

#include "api/http/request.h"
#include "base/json.h"

enum api_member_type {
    API_TEXT,
    API_FLAG,
    API_COUNT, /* From 0 to INT32_MAX. */
    API_OBJECT,
    API_LIST,
    API_TEXT_LIST,
    API_TEXT_MAP,
};

struct api_member {
    const char *name; /* NULL ends the table. */
    enum api_member_type type;
    bool required;
};

/* Removes the nulls. Answers 400 if it fails. `object` may be NULL, for an empty one. */
MUST_USE bool api_check_members(struct api_request *, json_t *object, const struct api_member *);
/* Sets `value` if the query has it. Answers 400 unless it is a number in that range. */
MUST_USE bool api_query_number(struct api_request *, const char *name, int64_t least, int64_t most,
                               int64_t *value);

int64_t json_count(const json_t *object, const char *name, int64_t fallback);
bool json_flag(const json_t *object, const char *name, bool fallback);
json_t *json_time(int64_t wall_ms); /* RFC 3339. */
