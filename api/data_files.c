#include "api/data_files.h"

struct slice api_data_file(const char *name)
{
    static const struct {
        const char *name, *bytes;
        size_t len;
    } files[] = {
#include "api_data.inc"
    };
    size_t i = 0;
    while (i < COUNT_OF(files) && strcmp(files[i].name, name) != 0)
        i++;
    INVARIANT(i < COUNT_OF(files));
    return (struct slice){files[i].bytes, files[i].len};
}
