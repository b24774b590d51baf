#include "sandbox/runtime/preload.h"

#include "base/file.h"

bool preload_write(const char *name, const char *path, struct problem *problem)
{
    static const struct {
        const char *name, *bytes;
        size_t len;
    } libraries[] = {
#include "sandbox_data.inc"
    };
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        if (strcmp(libraries[i].name, name) == 0)
            return file_write(path, (struct slice){libraries[i].bytes, libraries[i].len}, 0644,
                              FILE_KEEP_EXISTING, problem);
    return problem_set(problem, "yett was built without %s", name);
}
