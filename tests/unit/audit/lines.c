#include "lines.h"

json_t *strict_json(struct slice line)
{
    json_error_t error;
    json_t *json = json_loadb(line.at, line.len, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    if (!json)
        fail_msg("%s in %.*s", error.text, SLICE_ARG(slice_first(line, 200)));
    return json;
}
