#include "image/tree/libarchive.h"

#include <dlfcn.h>

struct libarchive libarchive;

bool libarchive_load(struct problem *problem)
{
    static void *library;
    if (!library)
        library = dlopen("libarchive.so.13", RTLD_LAZY | RTLD_LOCAL);
    bool whole = library != NULL;
#define FIND(name) whole = whole && (libarchive.name = dlsym(library, "archive_" #name));
    LIBARCHIVE_FUNCTIONS(FIND)
#undef FIND
    return whole || problem_set(problem,
                                "images need libarchive: install libarchive13 (on Fedora, "
                                "libarchive): %s",
                                dlerror());
}

const char *libarchive_error(struct archive *archive)
{
    const char *text = libarchive.error_string(archive);
    return text ? text : "no reason given";
}
