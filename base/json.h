/* Reading Jansson's values. */
#pragma once

#include <jansson.h>

/* "" if the member is absent or no string. `object` may be NULL. */
static inline const char *json_text(const json_t *object, const char *member)
{
    const char *text = json_string_value(json_object_get(object, member));
    return text ? text : "";
}
