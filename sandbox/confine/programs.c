#include "sandbox/confine/programs.h"

#include "sandbox/plan.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool read_at(int fd, void *out, size_t len, uint64_t offset)
{
    return offset <= INT64_MAX && pread(fd, out, len, (off_t)offset) == (ssize_t)len;
}

static bool read_interpreter(const char *program, char out[PATH_MAX])
{
    AUTO_CLOSE int fd = open(program, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    Elf64_Ehdr head;
    if (fd < 0 || !read_at(fd, &head, sizeof head, 0) ||
        memcmp(head.e_ident, ELFMAG, SELFMAG) != 0 || head.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    Elf64_Phdr part;
    for (uint64_t i = 0; i < head.e_phnum; i++) {
        if (!read_at(fd, &part, sizeof part, head.e_phoff + i * sizeof part))
            return false;
        if (part.p_type == PT_INTERP)
            return part.p_filesz && part.p_filesz <= PATH_MAX &&
                   read_at(fd, out, part.p_filesz, part.p_offset) && !out[part.p_filesz - 1];
    }
    return false;
}

/* A program may have been written by a sandbox, and could name a shell as its loader. */
static bool is_loader(const char *path)
{
    char real[PATH_MAX];
    struct statvfs mount;
    struct stat status;
    return realpath(path, real) && slice_starts(slice_of(strrchr(real, '/')), SLICE("/ld-")) &&
           stat(real, &status) == 0 && S_ISREG(status.st_mode) && statvfs(real, &mount) == 0 &&
           (mount.f_flag & ST_RDONLY);
}

static bool is_listed(const char *const *paths, const char *loader)
{
    char real[PATH_MAX], listed[PATH_MAX];
    if (!realpath(loader, real))
        return false;
    for (; *paths; paths++)
        if (realpath(*paths, listed) && path_beneath(real, listed))
            return true;
    return false;
}

const char **programs_with_loaders(const char *const *paths, struct arena *arena,
                                   struct problem *problem)
{
    size_t count = 0;
    while (paths[count])
        count++;
    const char **all = must_have(ARENA_NEW(arena, const char *, 2 * count + 1));
    const char *const *listed = paths;
    for (size_t len = 0; *paths; paths++) {
        struct stat status;
        char loader[PATH_MAX];
        if (stat(*paths, &status) != 0) {
            problem_errno(problem, "--program %s, in the sandbox", *paths);
            return NULL;
        }
        all[len++] = *paths;
        if (!read_interpreter(S_ISDIR(status.st_mode) ? "/bin/sh" : *paths, loader))
            continue;
        if (is_loader(loader))
            all[len++] = must_have((void *)arena_copy(arena, slice_of(loader)).at);
        else if (!is_listed(listed, loader))
            say("--program %s: its loader is permitted with it only if that is a read-only ld.so, "
                "and an image is read-only only with --profile strict; it names %s",
                *paths, loader);
    }
    return all;
}
