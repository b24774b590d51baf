/* All that is carried of a git directory besides its objects and indexes, as one map. The keys:
 *
 *   refs/heads/x, HEAD, worktrees/x/MERGE_HEAD   an object's id in hexadecimal, or "ref: NAME"
 *   logs/refs/stash, info/sparse-checkout        the file's text
 *   config:branch.x.remote                       the setting, with no login in a URL
 *   sparse:worktrees/x                           "cone" or "patterns"
 */
#pragma once

#include "sandbox/git/store.h"

enum { GIT_MAX_VALUES = 500000 };

#define GIT_STASH_LOG "logs/refs/stash"
#define GIT_CONFIG_KEY "config:"

enum git_value_kind { VALUE_REF, VALUE_FILE, VALUE_CONFIG, VALUE_SPARSE };
enum git_value_kind git_value_kind(const char *key);
bool git_values_equal(const char *, const char *); /* Either may be NULL. */

/* From the host's or the private directory. NULL, with errno set, if a part cannot be read. */
json_t *git_values_read(const struct git_store *, int directory);
/* Under git's own locks. A NULL value removes. Fails with EAGAIN if a ref or a file has neither
 * the `old` nor the new value by now. */
MUST_USE bool git_values_write(const struct git_store *, int directory, const char *key,
                               const char *old, const char *value);

json_t *git_values_load_base(const struct git_store *); /* Empty if there is none; or NULL. */
MUST_USE bool git_values_save_base(const struct git_store *, json_t *values);

/* The id that a checkout's HEAD leads to; NULL on a branch with no commit. */
const char *git_values_head(json_t *values, const struct git_checkout *);
bool git_is_id(const struct git_store *, struct slice text);
bool git_is_ref_name(const char *name); /* As git-check-ref-format(1) has it, beneath refs/. */
/* Whether a setting is one that the map holds. */
bool git_is_carried_setting(const char *key);
