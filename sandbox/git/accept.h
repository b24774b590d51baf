/* Which of a sandbox's values (values.h) the host may take. */
#pragma once

#include "sandbox/git/store.h"

/* Both add ids to `objects`: those that a value needs, and those in the lines of a reflog. The
 * second is false if a line is damaged. */
void git_list_needed_ids(const struct git_store *, const char *key, const char *value,
                         json_t *objects);
bool git_list_logged_ids(const struct git_store *, struct slice log, json_t *objects);

/* `value` is NULL for a deletion. `host` is the host's values, and `objects` has been through
 * git_objects_carry. Reports a refusal. */
bool git_accept_value(const struct git_store *, const char *key, const char *value, json_t *host,
                      json_t *objects);
