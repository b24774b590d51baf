/* A place in nested JSON: a JSON Pointer (RFC 6901), or member names and indexes joined by dots. */
#pragma once

#include "base/slice.h"

#include <jansson.h>

/* Takes the first step off the path, if that step is `name`. A dotted path loses the dot too. */
MUST_USE bool json_path_take(struct slice *path, bool is_pointer, struct slice name);
/* Borrowed from `json`, which may be NULL. NULL if the path leads nowhere. */
json_t *json_path_find(json_t *json, bool is_pointer, struct slice path);
