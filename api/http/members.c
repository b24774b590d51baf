#include "api/http/members.h"

#include "base/clock.h"

#include <inttypes.h>

static bool holds_only_texts(json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i)))
            return false;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if (!json_is_string(json_object_iter_value(at)))
            return false;
    return true;
}

/* NULL if it has the type. */
static const char *expected_instead(json_t *value, enum api_member_type type)
{
    json_int_t number = json_is_integer(value) ? json_integer_value(value) : -1;
    switch (type) {
    case API_TEXT:
        return json_is_string(value) ? NULL : "a string";
    case API_FLAG:
        return json_is_boolean(value) ? NULL : "true or false";
    case API_COUNT:
        return number >= 0 && number <= INT32_MAX ? NULL : "a whole number from 0 to 2147483647";
    case API_OBJECT:
        return json_is_object(value) ? NULL : "an object";
    case API_LIST:
        return json_is_array(value) ? NULL : "a list";
    case API_TEXT_LIST:
        return json_is_array(value) && holds_only_texts(value) ? NULL : "a list of strings";
    case API_TEXT_MAP:
        return json_is_object(value) && holds_only_texts(value) ? NULL : "an object of strings";
    }
    return NULL;
}

bool api_check_members(struct api_request *r, json_t *object, const struct api_member *members)
{
    for (void *at = json_object_iter(object), *next; at; at = next) {
        next = json_object_iter_next(object, at);
        const char *name = json_object_iter_key(at), *expected;
        const struct api_member *member = members;
        while (member->name && strcmp(member->name, name) != 0)
            member++;
        if (json_is_null(json_object_iter_value(at)))
            json_object_del(object, name);
        else if (!member->name)
            return api_fail(r, 400, "yett does not know the option \"%.100s\"; leave it out", name);
        else if ((expected = expected_instead(json_object_iter_value(at), member->type)))
            return api_fail(r, 400, "\"%s\" must be %s", name, expected);
    }
    for (; members->name; members++)
        if (members->required && !json_object_get(object, members->name))
            return api_fail(r, 400, "\"%s\" is missing from the request's body", members->name);
    return true;
}

bool api_query_number(struct api_request *r, const char *name, int64_t least, int64_t most,
                      int64_t *value)
{
    const char *text = api_query(r, name);
    uint64_t number;
    if (!text)
        return true;
    if (!slice_to_u64(slice_of(text), &number) || number < (uint64_t)least ||
        number > (uint64_t)most)
        return api_fail(r, 400, "\"%s\" must be a whole number from %" PRId64 " to %" PRId64, name,
                        least, most);
    *value = (int64_t)number;
    return true;
}

int64_t json_count(const json_t *object, const char *name, int64_t fallback)
{
    const json_t *value = json_object_get(object, name);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

bool json_flag(const json_t *object, const char *name, bool fallback)
{
    const json_t *value = json_object_get(object, name);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

json_t *json_time(int64_t wall_ms)
{
    char text[RFC3339_BYTES];
    rfc3339_format(wall_ms, text);
    return json_stringn(text, sizeof text);
}
