/* libarchive only reads here. Every file is made by name in a directory that stack.c has opened
 * beneath the layer, so no entry reaches outside it, whatever links came before. */
#include "image/tree/unpack.h"

#include "base/confine/landlock.h"
#include "base/file.h"
#include "base/remove_tree.h"
#include "image/format/limits.h"
#include "image/tree/tar_reader.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

enum { NOBODY = 65534 };

struct entry_path {
    char directory[PATH_MAX];
    char name[NAME_MAX + 1]; /* "." for the root. */
};

struct unpacker {
    struct unpack *job;
    const struct stack *stack;
    struct tar_reader *reader;
    struct problem *problem;

    /* The directory of the latest entry, since the next is likely to be there too. */
    int parent;
    char parent_as_named[PATH_MAX];
    struct buf parent_resolved;
    struct timespec parent_time; /* Put back on leaving, since new entries change it. */
};

static bool split_path(const char *text, struct entry_path *out, struct problem *problem)
{
    struct slice rest = slice_of(text);
    char *end = out->directory;
    *end = out->name[0] = '\0';
    if (!rest.len || rest.len >= PATH_MAX)
        return problem_set(problem, "its path is empty, or longer than %d bytes", PATH_MAX - 1);
    for (int depth = 0; rest.len;) {
        struct slice name = slice_take_item(&rest, '/');
        if (!name.len || slice_equal(name, SLICE(".")))
            continue;
        if (slice_equal(name, SLICE("..")))
            return problem_set(problem, "a path with '..' could lead outside the layer");
        if (++depth > TREE_DEPTH)
            return problem_set(problem, "it is deeper than the limit of %d directories",
                               TREE_DEPTH);
        end = stpcpy(stpcpy(end, depth > 2 ? "/" : ""), out->name);
        if (!slice_to_text(name, out->name, sizeof out->name))
            return problem_set(problem, "a name on its path is too long");
    }
    if (!out->name[0])
        stpcpy(out->name, ".");
    return true;
}

static void leave_parent(struct unpacker *u)
{
    if (u->parent >= 0)
        futimens(u->parent, (struct timespec[]){u->parent_time, u->parent_time});
    close_descriptor(&u->parent);
}

static bool enter_parent(struct unpacker *u, const char *path)
{
    /* A path with a link in it is resolved each time, since an entry may have changed the link. */
    struct slice resolved = buf_slice(&u->parent_resolved);
    if (u->parent >= 0 && strcmp(path, u->parent_as_named) == 0 &&
        slice_equal(slice_of(path), slice_first(resolved, resolved.len ? resolved.len - 1 : 0)))
        return true;
    leave_parent(u);
    u->parent = stack_open_directory(u->stack, path, &u->parent_resolved, u->problem);
    struct stat status;
    if (u->parent < 0)
        return false;
    if (fstat(u->parent, &status) != 0)
        return problem_errno(u->problem, "cannot open its directory");
    u->parent_time = status.st_mtim;
    stpcpy(u->parent_as_named, path);
    return true;
}

static bool failed(struct unpacker *u)
{
    if (errno == ENOTSUP)
        return problem_set(u->problem, "the store's file system has no extended attributes: set "
                                       "XDG_DATA_HOME to a place on ext4, XFS or Btrfs");
    return problem_errno(u->problem, "cannot write it");
}

static bool is_file_name(const char *name)
{
    return *name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

/* A whiteout hides only what is beneath this layer. One that would hide nothing is not made, since
 * overlayfs lists whiteouts in a directory that it does not merge. */
static bool hide(struct unpacker *u, const char *name)
{
    struct stat status;
    if (fstatat(u->parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        if (!S_ISDIR(status.st_mode))
            return true;
        AUTO_CLOSE int directory = node_open(u->parent, name, O_RDONLY | O_DIRECTORY);
        return node_make_opaque(directory) || failed(u);
    }
    AUTO_BUF struct buf path = {0};
    buf_printf(&path, "%s%s", buf_text(&u->parent_resolved), name);
    AUTO_CLOSE int holder = stack_find(u->stack, 0, buf_text(&path), &status);
    return holder < 0 || node_make_whiteout(u->parent, name) || failed(u);
}

/* overlayfs ignores the opaque mark on a layer's root. */
static bool hide_all_at_root(struct unpacker *u)
{
    bool done = true;
    for (size_t i = 1; done && i < u->stack->count; i++) {
        DIR *listing = fdopendir(node_open(u->stack->layers[i], "", O_RDONLY | O_DIRECTORY));
        if (!listing)
            return failed(u);
        for (struct dirent *entry; done && (entry = readdir(listing));)
            done = !is_file_name(entry->d_name) || hide(u, entry->d_name);
        closedir(listing);
    }
    return done;
}

static bool add_whiteout(struct unpacker *u, const char *marker)
{
    const char *name = marker + strlen(WHITEOUT_PREFIX);
    if (strcmp(marker, OPAQUE_MARKER) == 0)
        return u->parent_resolved.len ? node_make_opaque(u->parent) || failed(u)
                                      : hide_all_at_root(u);
    return is_file_name(name) ? hide(u, name)
                              : problem_set(u->problem, "the whiteout names no file");
}

static bool add_hard_link(struct unpacker *u, const char *name, const char *target_text)
{
    struct entry_path target;
    if (!split_path(target_text, &target, u->problem))
        return false;
    AUTO_BUF struct buf path = {0};
    AUTO_CLOSE int directory = stack_open_directory(u->stack, target.directory, &path, u->problem);
    if (directory < 0)
        return false;
    bool itself = slice_equal(buf_slice(&path), buf_slice(&u->parent_resolved)) &&
                  strcmp(name, target.name) == 0;
    buf_add_text(&path, target.name);
    struct stat status, own;
    AUTO_CLOSE int holder = stack_find(u->stack, 0, buf_text(&path), &status);
    if (holder < 0 || S_ISDIR(status.st_mode))
        return problem_set(u->problem, "it links to '%s', which is no file of the image",
                           target_text);
    /* Other images share the layers beneath, so a file of theirs is copied up first. */
    if (fstatat(directory, target.name, &own, AT_SYMLINK_NOFOLLOW) != 0) {
        if (!tree_usage_add(u->stack->usage, (uint64_t)status.st_size, u->problem))
            return false;
        if (!node_copy(holder, target.name, &status, directory, 0))
            return failed(u);
    }
    return itself ||
           (remove_tree(u->parent, name) &&
            linkat(directory, target.name, u->parent, name, 0) == 0) ||
           failed(u);
}

static uint32_t existing_id(la_int64_t id, uint32_t count)
{
    return id >= 0 && id < count ? (uint32_t)id : count > NOBODY ? NOBODY : 0;
}

static bool write_content(struct unpacker *u, int fd, off_t size)
{
    const void *block;
    size_t len;
    la_int64_t offset, end = 0;
    for (int status; (status = libarchive.read_data_block(u->reader->tar, &block, &len, &offset)) !=
                     ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK)
            return tar_reader_explain(u->reader, u->problem);
        if (offset < 0 || offset > size || len > (uint64_t)(size - offset))
            return problem_set(u->problem, "it has data beyond its stated size");
        if ((offset != end && lseek(fd, offset, SEEK_SET) < 0) ||
            !fd_write_all(fd, (struct slice){block, len}))
            return failed(u);
        end = offset + (la_int64_t)len;
    }
    return end == size || ftruncate(fd, size) == 0 || failed(u);
}

static bool write_attributes(struct archive_entry *entry, int fd)
{
    const char *name;
    const void *value;
    size_t len;
    libarchive.entry_xattr_reset(entry);
    while (libarchive.entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK)
        if (!node_set_attribute(fd, name, (struct slice){value, len}))
            return false;
    return true;
}

/* Sets errno. A regular file or a directory is left open in `fd`. */
static bool create(struct unpacker *u, struct archive_entry *entry, const char *name, int *fd)
{
    const char *target = libarchive.entry_symlink(entry);
    switch (libarchive.entry_mode(entry) & S_IFMT) {
    case S_IFDIR:
        *fd = stack_make_directory(u->parent, name);
        return *fd >= 0;
    case S_IFLNK:
        return symlinkat(target ? target : "", u->parent, name) == 0;
    case S_IFIFO:
        return mkfifoat(u->parent, name, 0) == 0;
    default:
        *fd = openat(u->parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR);
        return *fd >= 0;
    }
}

static bool add_node(struct unpacker *u, struct archive_entry *entry, const char *name)
{
    struct stat status = {
        .st_mode = libarchive.entry_mode(entry),
        .st_uid = existing_id(libarchive.entry_uid(entry), u->job->users),
        .st_gid = existing_id(libarchive.entry_gid(entry), u->job->groups),
        .st_mtim = {libarchive.entry_mtime(entry), libarchive.entry_mtime_nsec(entry)},
    };
    mode_t type = status.st_mode & S_IFMT;
    if (type != S_IFREG && type != S_IFDIR && type != S_IFLNK && type != S_IFIFO)
        return true;
    AUTO_CLOSE int fd = -1;
    if (!create(u, entry, name, &fd) &&
        !(errno == EEXIST && remove_tree(u->parent, name) && create(u, entry, name, &fd)))
        return failed(u);
    if (type == S_IFREG && !write_content(u, fd, libarchive.entry_size(entry)))
        return false;
    if (!is_file_name(name))
        u->parent_time = status.st_mtim;
    return (node_set_status(u->parent, name, &status) && (fd < 0 || write_attributes(entry, fd))) ||
           failed(u);
}

static bool add_entry(struct unpacker *u, struct archive_entry *entry)
{
    struct entry_path path;
    const char *target = libarchive.entry_hardlink(entry);
    if (!split_path(libarchive.entry_pathname(entry), &path, u->problem) ||
        !tree_usage_add(u->stack->usage, (uint64_t)libarchive.entry_size(entry), u->problem))
        return false;
    /* Old images have aufs's own directories, which were never part of their files. */
    if (slice_starts(slice_of(path.directory), SLICE(WHITEOUT_PREFIX WHITEOUT_PREFIX)))
        return true;
    if (!is_file_name(path.name) && (target || !S_ISDIR(libarchive.entry_mode(entry))))
        return problem_set(u->problem, "the root must be a directory");
    if (slice_starts(slice_of(path.name), SLICE(WHITEOUT_PREFIX)))
        return !stack_has_directory(u->stack, path.directory) ||
               (enter_parent(u, path.directory) && add_whiteout(u, path.name));
    if (!enter_parent(u, path.directory))
        return false;
    return target ? add_hard_link(u, path.name, target) : add_node(u, entry, path.name);
}

static bool add_entries(struct unpacker *u)
{
    for (struct archive_entry *entry; tar_reader_next(u->reader, &entry, u->problem);) {
        if (!entry)
            return true;
        if (!add_entry(u, entry))
            return problem_prefix(
                u->problem, "'%.*s'",
                SLICE_ARG(slice_first(slice_of(libarchive.entry_pathname(entry)), NAME_MAX)));
    }
    return false;
}

/* A second barrier, against a flaw here or in libarchive: root of this namespace may be the caller.
 * Before LANDLOCK_ABI_REFER, Landlock would refuse every hard link between directories. */
static bool confine(const struct stack *stack, struct problem *problem)
{
    if (landlock_abi() < LANDLOCK_ABI_REFER)
        return true;
    CLEANUP(landlock_close) struct landlock rules;
    bool done = landlock_open(&rules);
    for (size_t i = 0; done && i < stack->count; i++)
        done = landlock_allow_fd(&rules, stack->layers[i], i ? LANDLOCK_READ : LANDLOCK_READ_WRITE);
    return (done && landlock_enforce(&rules)) ||
           problem_errno(problem, "cannot confine the process that unpacks");
}

bool unpack_layer(struct unpack *job, struct problem *problem)
{
    AUTO_TAR_READER struct tar_reader reader = {0};
    struct unpacker u = {job, &job->stack, &reader, problem, .parent = -1};
    bool done = confine(&job->stack, problem) && tar_reader_open(&reader, job->archive, problem) &&
                add_entries(&u) && tar_reader_finish(&reader, job->diff_id, problem);
    leave_parent(&u);
    buf_free(&u.parent_resolved);
    return done;
}
