#include "secrets/json_path.h"

bool json_path_take(struct slice *path, bool is_pointer, struct slice name)
{
    struct slice rest = *path;
    if (is_pointer && !slice_take_prefix(&rest, SLICE("/")))
        return false;
    for (; name.len; name = slice_after(name, 1)) {
        struct slice written = slice_first(name, 1);
        if (is_pointer && (name.at[0] == '~' || name.at[0] == '/'))
            written = slice_of(name.at[0] == '~' ? "~0" : "~1");
        if (!slice_take_prefix(&rest, written))
            return false;
    }
    if (rest.len && rest.at[0] != (is_pointer ? '/' : '.'))
        return false;
    *path = slice_after(rest, is_pointer ? 0 : 1);
    return true;
}

static json_t *find_in_array(json_t *array, bool is_pointer, struct slice path)
{
    struct slice rest = slice_after(path, is_pointer ? 1 : 0);
    struct slice step = slice_take_item(&rest, is_pointer ? '/' : '.');
    uint64_t index;
    if (!slice_to_u64(step, &index) || !json_path_take(&path, is_pointer, step))
        return NULL;
    return json_path_find(json_array_get(array, index), is_pointer, path);
}

/* A member's name may have dots of its own, so each member is tried. */
json_t *json_path_find(json_t *json, bool is_pointer, struct slice path)
{
    if (!json || path.len == 0)
        return json;
    if (json_is_array(json))
        return find_in_array(json, is_pointer, path);
    const char *name;
    json_t *member;
    json_object_foreach (json, name, member) {
        struct slice rest = path;
        json_t *found = json_path_take(&rest, is_pointer, slice_of(name))
                            ? json_path_find(member, is_pointer, rest)
                            : NULL;
        if (found)
            return found;
    }
    return NULL;
}
