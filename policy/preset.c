#include "policy/preset.h"

static const struct {
    const char *name, *bytes;
    size_t len;
} files[] = {
#include "policy_data.inc"
};

size_t preset_count(void)
{
    return COUNT_OF(files);
}

struct preset preset_at(size_t index)
{
    struct slice file_name = slice_of(files[index].name);
    return (struct preset){slice_take_item(&file_name, '.'),
                           {files[index].bytes, files[index].len}};
}

size_t preset_find(struct slice name)
{
    size_t index = 0;
    while (index < preset_count() && !slice_equal_nocase(preset_at(index).name, name))
        index++;
    return index;
}
