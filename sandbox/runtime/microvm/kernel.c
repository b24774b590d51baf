#include "sandbox/runtime/microvm/kernel.h"

#include "base/file.h"
#include "base/user_directory.h"
#include "guest/vm/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <glob.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KERNEL_MAX_BYTES = 256 * MIB, KERNEL_MAX_MODULES = 64 };
/* Offsets in a bzImage: see Documentation/arch/x86/boot.rst in Linux. */
enum {
    SECTOR_BYTES = 512,
    AT_SETUP_SECTORS = 0x1f1,
    AT_MAGIC = 0x202,
    AT_VERSION = 0x20e,
    AT_PAYLOAD = 0x248,
    AT_PAYLOAD_BYTES = 0x24c,
    HEAD_BYTES = 64 * KIB,
};

static const char *const wanted_modules[] = {"virtio_mmio", "virtio_console", "virtio_net", "fuse"};

static size_t number_at(struct slice bytes, size_t offset, size_t width)
{
    struct slice field = slice_first(slice_after(bytes, offset), width);
    size_t value = 0;
    for (size_t i = field.len; i-- > 0;)
        value = value << 8 | (uint8_t)field.at[i];
    return value;
}

static bool find_newest(char path[PATH_MAX])
{
    glob_t found;
    path[0] = '\0';
    if (glob("/boot/vmlinuz-*", 0, NULL, &found) != 0)
        return false;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (strverscmp(found.gl_pathv[i], path) > 0)
            snprintf(path, PATH_MAX, "%s", found.gl_pathv[i]);
    globfree(&found);
    return true;
}

static bool read_release(int file, char release[KERNEL_RELEASE_BYTES])
{
    AUTO_FREE char *room = must_have(malloc(HEAD_BYTES));
    ssize_t got = read(file, room, HEAD_BYTES);
    struct slice head = {room, (size_t)GREATER(got, 0)};
    struct slice version = slice_after(head, SECTOR_BYTES + number_at(head, AT_VERSION, 2));
    struct slice word = slice_take_item(&version, ' ');
    return slice_starts(slice_after(head, AT_MAGIC), SLICE("HdrS")) && word.len &&
           !slice_has_byte(word, '/') && slice_to_text(word, release, KERNEL_RELEASE_BYTES);
}

bool kernel_find(const char *path, struct kernel *kernel, struct problem *problem)
{
    char newest[PATH_MAX], release[KERNEL_RELEASE_BYTES];
    if (!path && !find_newest(newest))
        return problem_set(problem, "--runtime microvm needs a kernel in /boot (apt install "
                                    "linux-image-amd64), or gateway.microvm.kernel in the policy");
    path = path ? path : newest;
    AUTO_CLOSE int file = realpath(path, kernel->path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0)
        return problem_errno(problem, "cannot read the kernel %s (set gateway.microvm.kernel)",
                             path);
    if (!read_release(file, release))
        return problem_set(problem, "%s is not a kernel in the bzImage format, as /boot/vmlinuz is",
                           path);
    snprintf(kernel->id, sizeof kernel->id, "v%d-%s-%llx-%llx", VM_VERSION, release,
             (long long)status.st_size, (long long)status.st_mtime);
    int folder = (int)(strrchr(kernel->path, '/') - kernel->path);
    snprintf(kernel->modules, PATH_MAX, "%.*s/../lib/modules/%s", folder, kernel->path, release);
    if (access(kernel->modules, F_OK) != 0)
        snprintf(kernel->modules, PATH_MAX, "/lib/modules/%s", release);
    return access(kernel->modules, F_OK) == 0 ||
           problem_errno(problem, "cannot find the modules of %s at %s", path, kernel->modules);
}

static const char *decompressor_for(struct slice bytes)
{
    return slice_starts(bytes, SLICE("\xfd\x37zXZ"))        ? "xz"
           : slice_starts(bytes, SLICE("\x28\xb5\x2f\xfd")) ? "zstd"
           : slice_starts(bytes, SLICE("\x1f\x8b"))         ? "gzip"
                                                            : NULL;
}

static bool unpack(const char *path, struct slice bytes, struct buf *out, struct problem *problem)
{
    if (slice_starts(bytes, SLICE("\177ELF"))) {
        buf_add(out, bytes);
        return true;
    }
    const char *program = decompressor_for(bytes);
    if (!program)
        return problem_set(problem, "%s is compressed with none of xz, zstd and gzip", path);
    AUTO_CLOSE int from = memfd_create("packed", MFD_CLOEXEC);
    AUTO_CLOSE int to = memfd_create("unpacked", MFD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, from, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, to, STDOUT_FILENO);
    pid_t child;
    int status = 1;
    bool ran = to >= 0 && fd_write_all(from, bytes) && lseek(from, 0, SEEK_SET) == 0 &&
               posix_spawnp(&child, program, &actions, NULL,
                            (char *[]){(char *)program, "-dc", NULL}, (char *[]){NULL}) == 0 &&
               TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
    posix_spawn_file_actions_destroy(&actions);
    return (ran && lseek(to, 0, SEEK_SET) == 0 && fd_read_all(to, KERNEL_MAX_BYTES, out)) ||
           problem_set(problem, "cannot unpack %s; is %s installed?", path, program);
}

/* Under emulation a kernel takes seconds to unpack itself, and QEMU can boot the ELF file. */
static bool make_image(const struct kernel *kernel, struct buf *out, struct problem *problem)
{
    AUTO_BUF struct buf file = {0};
    if (!file_read(kernel->path, KERNEL_MAX_BYTES, &file, problem))
        return false;
    struct slice all = buf_slice(&file);
    size_t start =
        (number_at(all, AT_SETUP_SECTORS, 1) + 1) * SECTOR_BYTES + number_at(all, AT_PAYLOAD, 4);
    struct slice payload =
        slice_first(slice_after(all, start), number_at(all, AT_PAYLOAD_BYTES, 4));
    /* The unpacked length follows the stream, except in gzip's format, where it is part of it. */
    if (!slice_starts(payload, SLICE("\x1f\x8b")))
        payload.len -= LESSER(payload.len, sizeof(uint32_t));
    return unpack(kernel->path, payload, out, problem);
}

void initrd_add(struct buf *archive, const char *path, struct slice content)
{
    const char *name = path + (path[0] == '/');
    buf_printf(archive, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x%s", 0, S_IFREG | 0555, 0, 1,
               0, content.len, 0, strlen(name) + 1, 0, name);
    buf_add_byte(archive, '\0');
    buf_add(archive, (struct slice){"\0\0\0", -archive->len % 4});
    buf_add(archive, content);
    buf_add(archive, (struct slice){"\0\0\0", -archive->len % 4});
}

struct modules {
    struct buf paths; /* Of all that the kernel has, each with its NUL. */
    const char *seen[KERNEL_MAX_MODULES];
    unsigned seen_count, added_count;
    struct buf *archive;
};

/* A module's name may have '-' or '_' where its file has the other. */
static bool is_file_of(const char *path, struct slice name)
{
    const char *file = strrchr(path, '/') + 1;
    for (size_t i = 0; i < name.len; i++)
        if ((file[i] == '-' ? '_' : file[i]) != (name.at[i] == '-' ? '_' : name.at[i]))
            return false;
    return slice_starts(slice_of(file + name.len), SLICE(".ko"));
}

/* After those that it depends on. One that has no file is taken to be built in. */
static bool add_module(struct modules *modules, struct slice name, struct problem *problem)
{
    struct slice rest = buf_slice(&modules->paths), path;
    do {
        if (!slice_take_until(&rest, '\0', &path))
            return true;
    } while (!is_file_of(path.at, name));
    for (unsigned i = 0; i < modules->seen_count; i++)
        if (modules->seen[i] == path.at)
            return true;
    if (modules->seen_count == KERNEL_MAX_MODULES)
        return problem_set(problem, "the kernel needs over %d modules", KERNEL_MAX_MODULES);
    modules->seen[modules->seen_count++] = path.at;
    AUTO_BUF struct buf file = {0};
    AUTO_BUF struct buf module = {0};
    if (!file_read(path.at, KERNEL_MAX_BYTES, &file, problem) ||
        !unpack(path.at, buf_slice(&file), &module, problem))
        return false;
    const struct slice key = SLICE("\0depends=");
    rest = slice_after(buf_slice(&module), slice_find(buf_slice(&module), key) + key.len);
    for (struct slice needed = slice_take_item(&rest, '\0'); needed.len;)
        if (!add_module(modules, slice_take_item(&needed, ','), problem))
            return false;
    char target[NAME_MAX];
    snprintf(target, sizeof target, VM_MODULE_FORMAT, modules->added_count++);
    initrd_add(modules->archive, target, buf_slice(&module));
    return true;
}

static bool make_modules(const struct kernel *kernel, struct buf *out, struct problem *problem)
{
    struct modules modules = {.archive = out};
    FTS *walk = fts_open((char *[]){(char *)kernel->modules, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk)
        return problem_errno(problem, "cannot read %s", kernel->modules);
    for (FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F)
            buf_add(&modules.paths, (struct slice){entry->fts_path, entry->fts_pathlen + 1U});
    fts_close(walk);
    bool made = !modules.paths.failed || problem_set(problem, "out of memory");
    for (size_t i = 0; made && i < COUNT_OF(wanted_modules); i++)
        made = add_module(&modules, slice_of(wanted_modules[i]), problem);
    buf_free(&modules.paths);
    return made;
}

static int open_cached(const struct kernel *kernel, const char *folder, const char *name,
                       bool (*make)(const struct kernel *, struct buf *, struct problem *),
                       struct problem *problem)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_BUF struct buf bytes = {0};
    if (access(path, F_OK) != 0 &&
        !(make(kernel, &bytes, problem) &&
          (!bytes.failed || problem_set(problem, "out of memory")) &&
          directory_make(folder, 0700, problem) &&
          file_write(path, buf_slice(&bytes), 0644, FILE_REPLACE, problem)))
        return -1;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        problem_errno(problem, "cannot read %s", path);
    return file;
}

bool kernel_open(const struct kernel *kernel, int *image, int *modules, struct problem *problem)
{
    AUTO_FREE char *data = user_data_directory(problem);
    AUTO_BUF struct buf folder = {0};
    if (!data)
        return false;
    buf_printf(&folder, "%s/kernels/%s", data, kernel->id);
    return (*image = open_cached(kernel, buf_text(&folder), "vmlinux", make_image, problem)) >= 0 &&
           (*modules = open_cached(kernel, buf_text(&folder), "modules", make_modules, problem)) >=
               0;
}
