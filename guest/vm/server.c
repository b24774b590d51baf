/* Answers a microVM's FUSE requests from the jail's root.
 *
 * The VM is hostile, and this process is confined as a workload is under namespaces. So the jail's
 * mounts decide what can be read and written, and nothing here needs to. The VM's kernel checks
 * modes and owners, and keeps locks, pipes and sockets to itself.
 *
 * QEMU's own 9p and virtiofsd are not used, since a VM that has mounted either cannot be saved. */
#include "base/file.h"
#include "guest/vm/nodes.h"
#include "guest/vm/vm.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { PROTOCOL_MINOR = 31, PAGE_BYTES = 4 * KIB };

struct request {
    const struct fuse_in_header *header;
    const void *fixed; /* The operation's own structure. */
    struct slice rest; /* What follows that, and the name. */
    struct node *node;
    const char *name;
    char path[PATH_MAX]; /* Of the name in the node, or else of the node. */
    char *out;           /* Has VM_TRANSFER_BYTES. */
    size_t out_len;
};

static bool fail(int error)
{
    errno = error;
    return false;
}

static bool answer(struct request *r, const void *bytes, size_t len)
{
    memcpy(r->out + r->out_len, bytes, len);
    r->out_len += len;
    return true;
}

static bool answer_count(struct request *r, ssize_t count)
{
    r->out_len = (size_t)GREATER(count, 0);
    return count >= 0;
}

static const char *take_text(struct request *r)
{
    struct slice text;
    errno = EINVAL;
    return slice_take_until(&r->rest, '\0', &text) ? text.at : NULL;
}

/* The VM mounts its own over three of these, and must not be served the jail's. */
static bool is_hidden(const struct node *parent, const char *name)
{
    if (parent->id == FUSE_ROOT_ID)
        return strcmp(name, VM_SAVED_NAME) == 0;
    return parent->parent && parent->parent->id == FUSE_ROOT_ID &&
           (strcmp(parent->name, "proc") == 0 || strcmp(parent->name, "dev") == 0 ||
            strcmp(parent->name, "sys") == 0);
}

static const char *take_name(struct request *r, const struct node *parent, char path[PATH_MAX])
{
    const char *name = take_text(r);
    if (!name || !name[0] || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return NULL;
    errno = parent->type == S_IFDIR ? ENOENT : ENOTDIR;
    return parent->type == S_IFDIR && !is_hidden(parent, name) && node_path(parent, name, path)
               ? name
               : NULL;
}

static int link_flags(const struct node *node)
{
    return node->removed >= 0 ? 0 : AT_SYMLINK_NOFOLLOW;
}

/* The VM has one mount, which honours setuid. So it is not shown the bits that the jail ignores. */
static mode_t mode_of(const char *path, const struct stat *s)
{
    const mode_t setid = S_ISUID | S_ISGID;
    struct statfs system;
    bool is_ignored = S_ISREG(s->st_mode) && (s->st_mode & setid) &&
                      (statfs(path, &system) != 0 || (system.f_flags & ST_NOSUID));
    return is_ignored ? s->st_mode & ~setid : s->st_mode;
}

/* All the jail's file systems are one to the VM, so the device goes into the inode's number. */
static struct fuse_attr describe(const char *path, const struct stat *s)
{
    return (struct fuse_attr){.ino = s->st_ino ^ (uint64_t)s->st_dev << 44,
                              .size = (uint64_t)s->st_size,
                              .blocks = (uint64_t)s->st_blocks,
                              .atime = (uint64_t)s->st_atim.tv_sec,
                              .mtime = (uint64_t)s->st_mtim.tv_sec,
                              .ctime = (uint64_t)s->st_ctim.tv_sec,
                              .atimensec = (uint32_t)s->st_atim.tv_nsec,
                              .mtimensec = (uint32_t)s->st_mtim.tv_nsec,
                              .ctimensec = (uint32_t)s->st_ctim.tv_nsec,
                              .mode = mode_of(path, s),
                              .nlink = (uint32_t)s->st_nlink,
                              .uid = s->st_uid,
                              .gid = s->st_gid,
                              .rdev = (uint32_t)s->st_rdev,
                              .blksize = VM_TRANSFER_BYTES / 2};
}

static struct node *answer_entry(struct request *r)
{
    struct stat status;
    struct node *node = lstat(r->path, &status) == 0
                            ? node_look_up(r->node, r->name, status.st_mode & S_IFMT)
                            : NULL;
    if (node) {
        struct fuse_entry_out out = {.nodeid = node->id,
                                     .entry_valid = VM_CACHE_SECONDS,
                                     .attr_valid = VM_CACHE_SECONDS,
                                     .attr = describe(r->path, &status)};
        answer(r, &out, sizeof out);
    }
    return node;
}

/* A new file is its maker's, where the jail has that id. Otherwise it stays the jail's user's. */
static struct node *answer_new(struct request *r)
{
    if (r->header->uid != geteuid() || r->header->gid != getegid()) {
        char path[PATH_MAX];
        struct stat parent;
        bool inherits = node_path(r->node, NULL, path) && stat(path, &parent) == 0 &&
                        (parent.st_mode & S_ISGID);
        UNUSED int given = lchown(r->path, r->header->uid, inherits ? (gid_t)-1 : r->header->gid);
    }
    return answer_entry(r);
}

static bool do_init(struct request *r)
{
    struct fuse_init_out out = {.major = FUSE_KERNEL_VERSION,
                                .minor = PROTOCOL_MINOR,
                                .max_readahead = VM_TRANSFER_BYTES,
                                .flags = FUSE_BIG_WRITES | FUSE_AUTO_INVAL_DATA | FUSE_MAX_PAGES |
                                         FUSE_ATOMIC_O_TRUNC,
                                .max_write = VM_TRANSFER_BYTES,
                                .time_gran = 1,
                                .max_pages = VM_TRANSFER_BYTES / PAGE_BYTES};
    return answer(r, &out, sizeof out);
}

static bool do_lookup(struct request *r)
{
    const struct fuse_entry_out absent = {.entry_valid = VM_CACHE_SECONDS};
    return answer_entry(r) || (errno == ENOENT && answer(r, &absent, sizeof absent));
}

static bool do_forget(struct request *r)
{
    node_forget(r->node, ((const struct fuse_forget_in *)r->fixed)->nlookup);
    return true;
}

static bool do_batch_forget(struct request *r)
{
    struct fuse_forget_one one;
    for (struct slice bytes; slice_take(&r->rest, sizeof one, &bytes);) {
        memcpy(&one, bytes.at, sizeof one);
        struct node *node = node_find(one.nodeid);
        if (node)
            node_forget(node, one.nlookup);
    }
    return true;
}

static bool do_getattr(struct request *r)
{
    struct stat status;
    if (fstatat(AT_FDCWD, r->path, &status, link_flags(r->node)) != 0)
        return false;
    if ((status.st_mode & S_IFMT) != r->node->type)
        return fail(ESTALE);
    struct fuse_attr_out out = {.attr_valid = VM_CACHE_SECONDS, .attr = describe(r->path, &status)};
    return answer(r, &out, sizeof out);
}

static struct timespec time_to_set(bool given, bool now, uint64_t seconds, uint32_t nanoseconds)
{
    return (struct timespec){(time_t)seconds, !given ? UTIME_OMIT : now ? UTIME_NOW : nanoseconds};
}

static bool do_setattr(struct request *r)
{
    const struct fuse_setattr_in *in = r->fixed;
    uint32_t valid = in->valid;
    int flags = link_flags(r->node);
    struct timespec times[] = {
        time_to_set(valid & FATTR_ATIME, valid & FATTR_ATIME_NOW, in->atime, in->atimensec),
        time_to_set(valid & FATTR_MTIME, valid & FATTR_MTIME_NOW, in->mtime, in->mtimensec)};
    if ((valid & (FATTR_UID | FATTR_GID)) &&
        fchownat(AT_FDCWD, r->path, valid & FATTR_UID ? in->uid : (uid_t)-1,
                 valid & FATTR_GID ? in->gid : (gid_t)-1, flags) != 0)
        return false;
    if ((valid & FATTR_MODE) &&
        (r->node->type == S_IFLNK ? !fail(EOPNOTSUPP) : chmod(r->path, in->mode & 07777) != 0))
        return false;
    if ((valid & FATTR_SIZE) &&
        (valid & FATTR_FH ? ftruncate(handle_descriptor(in->fh), (off_t)in->size)
                          : truncate(r->path, (off_t)in->size)) != 0)
        return false;
    if ((valid & (FATTR_ATIME | FATTR_MTIME)) && utimensat(AT_FDCWD, r->path, times, flags) != 0)
        return false;
    return do_getattr(r);
}

static bool do_readlink(struct request *r)
{
    return answer_count(r, readlink(r->path, r->out, PATH_MAX - 1));
}

static bool do_symlink(struct request *r)
{
    const char *target = take_text(r);
    return target && symlink(target, r->path) == 0 && answer_new(r);
}

static bool do_mknod(struct request *r)
{
    mode_t mode = ((const struct fuse_mknod_in *)r->fixed)->mode;
    if (S_ISCHR(mode) || S_ISBLK(mode))
        return fail(EPERM);
    return mknod(r->path, mode, 0) == 0 && answer_new(r);
}

static bool do_mkdir(struct request *r)
{
    return mkdir(r->path, ((const struct fuse_mkdir_in *)r->fixed)->mode) == 0 && answer_new(r);
}

static bool do_link(struct request *r)
{
    char path[PATH_MAX];
    const struct node *old = node_find(((const struct fuse_link_in *)r->fixed)->oldnodeid);
    return old && node_path(old, NULL, path) && link(path, r->path) == 0 && answer_entry(r);
}

static bool do_remove(struct request *r)
{
    struct node *node = node_child(r->node, r->name);
    AUTO_CLOSE int held = node_hold(node);
    if (unlinkat(AT_FDCWD, r->path, r->header->opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0) != 0)
        return false;
    node_detach(node, &held);
    return true;
}

static bool do_rename(struct request *r)
{
    const struct fuse_rename2_in *in = r->fixed;
    unsigned flags = r->header->opcode == FUSE_RENAME2 ? in->flags : 0;
    char path[PATH_MAX];
    struct node *parent = node_find(in->newdir);
    const char *name = parent ? take_name(r, parent, path) : NULL;
    if (!name)
        return false;
    struct node *from = node_child(r->node, r->name), *to = node_child(parent, name);
    if ((flags & RENAME_WHITEOUT) || ((flags & RENAME_EXCHANGE) && !(from && to)))
        return fail(EINVAL);
    AUTO_CLOSE int held = node_hold(to);
    if (renameat2(AT_FDCWD, r->path, AT_FDCWD, path, flags) != 0)
        return false;
    if (from == to)
        return true;
    if (flags & RENAME_EXCHANGE) {
        node_exchange(from, to);
        return true;
    }
    node_detach(to, &held);
    node_move(from, parent, name);
    return true;
}

static int open_file(const struct request *r, int flags, mode_t mode)
{
    return open(r->path, flags | O_NONBLOCK | O_CLOEXEC | (link_flags(r->node) ? O_NOFOLLOW : 0),
                mode);
}

static bool answer_open(struct request *r, struct node *node, int fd, int flags)
{
    /* FUSE_AUTO_INVAL_DATA drops the VM's copy of a file once its time or size has changed. */
    struct fuse_open_out out = {.fh = handle_add(node, fd, flags),
                                .open_flags = flags & O_DIRECTORY ? 0 : FOPEN_KEEP_CACHE};
    return out.fh && answer(r, &out, sizeof out);
}

static bool do_open(struct request *r)
{
    int flags = r->header->opcode == FUSE_OPENDIR
                    ? O_RDONLY | O_DIRECTORY
                    : (int)((const struct fuse_open_in *)r->fixed)->flags & (O_ACCMODE | O_TRUNC);
    int fd = open_file(r, flags, 0);
    return fd >= 0 && answer_open(r, r->node, fd, flags);
}

static bool do_create(struct request *r)
{
    const struct fuse_create_in *in = r->fixed;
    int flags = (int)in->flags & (O_ACCMODE | O_TRUNC | O_EXCL);
    int fd = open_file(r, flags | O_CREAT, in->mode & 07777);
    struct node *node = fd < 0 ? NULL : answer_new(r);
    if (node)
        return answer_open(r, node, fd, flags);
    close_descriptor(&fd);
    return false;
}

static bool do_read(struct request *r)
{
    const struct fuse_read_in *in = r->fixed;
    return answer_count(r, pread(handle_descriptor(in->fh), r->out,
                                 LESSER(in->size, VM_TRANSFER_BYTES), (off_t)in->offset));
}

static bool do_write(struct request *r)
{
    const struct fuse_write_in *in = r->fixed;
    bool appends = (in->flags & O_APPEND) && !(in->write_flags & FUSE_WRITE_CACHE);
    struct iovec bytes = {(void *)r->rest.at, LESSER(in->size, r->rest.len)};
    ssize_t put =
        pwritev2(handle_descriptor(in->fh), &bytes, 1, (off_t)in->offset, appends ? RWF_APPEND : 0);
    struct fuse_write_out out = {.size = (uint32_t)put};
    return put >= 0 && answer(r, &out, sizeof out);
}

static bool do_readdir(struct request *r)
{
    const struct fuse_read_in *in = r->fixed;
    static _Alignas(struct dirent64) char entries[2 * PAGE_BYTES];
    int fd = handle_descriptor(in->fh);
    ssize_t got =
        lseek(fd, (off_t)in->offset, SEEK_SET) < 0 ? -1 : getdents64(fd, entries, sizeof entries);
    for (ssize_t at = 0; at < got;) {
        const struct dirent64 *entry = (const void *)(entries + at);
        at += entry->d_reclen;
        if (is_hidden(r->node, entry->d_name))
            continue;
        struct fuse_dirent out = {entry->d_ino, (uint64_t)entry->d_off,
                                  (uint32_t)strlen(entry->d_name), entry->d_type};
        size_t len = FUSE_DIRENT_SIZE(&out);
        if (r->out_len + len > LESSER(in->size, VM_TRANSFER_BYTES))
            break;
        memset(r->out + r->out_len, 0, len);
        memcpy(r->out + r->out_len, &out, FUSE_NAME_OFFSET);
        memcpy(r->out + r->out_len + FUSE_NAME_OFFSET, entry->d_name, out.namelen);
        r->out_len += len;
    }
    return got >= 0;
}

static bool do_release(struct request *r)
{
    handle_close(((const struct fuse_release_in *)r->fixed)->fh);
    return true;
}

static bool do_fsync(struct request *r)
{
    return fsync(handle_descriptor(((const struct fuse_fsync_in *)r->fixed)->fh)) == 0;
}

static bool do_fallocate(struct request *r)
{
    const struct fuse_fallocate_in *in = r->fixed;
    return fallocate(handle_descriptor(in->fh), (int)in->mode, (off_t)in->offset,
                     (off_t)in->length) == 0;
}

static bool do_statfs(struct request *r)
{
    struct statfs s;
    if (statfs(r->path, &s) != 0)
        return false;
    struct fuse_statfs_out out = {{s.f_blocks, s.f_bfree, s.f_bavail, s.f_files, s.f_ffree,
                                   (uint32_t)s.f_bsize, NAME_MAX, (uint32_t)s.f_frsize}};
    return answer(r, &out, sizeof out);
}

static bool do_getxattr(struct request *r)
{
    size_t size = LESSER(((const struct fuse_getxattr_in *)r->fixed)->size, VM_TRANSFER_BYTES);
    const char *name = take_text(r);
    ssize_t len = r->header->opcode == FUSE_LISTXATTR ? llistxattr(r->path, r->out, size)
                  : name                              ? lgetxattr(r->path, name, r->out, size)
                                                      : -1;
    struct fuse_getxattr_out out = {.size = (uint32_t)len};
    return size || len < 0 ? answer_count(r, len) : answer(r, &out, sizeof out);
}

static bool do_setxattr(struct request *r)
{
    const uint32_t *size_and_flags = r->fixed;
    const char *name = take_text(r);
    return name && lsetxattr(r->path, name, r->rest.at, LESSER(size_and_flags[0], r->rest.len),
                             (int)size_and_flags[1]) == 0;
}

static bool do_removexattr(struct request *r)
{
    const char *name = take_text(r);
    return name && lremovexattr(r->path, name) == 0;
}

enum needs { NEEDS_NOTHING, NEEDS_NODE, NEEDS_PATH, NEEDS_NAME };

static const struct operation {
    bool (*serve)(struct request *); /* Sets errno. */
    enum needs needs;
    size_t fixed_bytes;
} operations[] = {
    [FUSE_INIT] = {do_init, NEEDS_NOTHING},
    [FUSE_LOOKUP] = {do_lookup, NEEDS_NAME},
    [FUSE_FORGET] = {do_forget, NEEDS_NODE, sizeof(struct fuse_forget_in)},
    [FUSE_BATCH_FORGET] = {do_batch_forget, NEEDS_NOTHING, sizeof(struct fuse_batch_forget_in)},
    [FUSE_GETATTR] = {do_getattr, NEEDS_PATH},
    [FUSE_SETATTR] = {do_setattr, NEEDS_PATH, sizeof(struct fuse_setattr_in)},
    [FUSE_READLINK] = {do_readlink, NEEDS_PATH},
    [FUSE_SYMLINK] = {do_symlink, NEEDS_NAME},
    [FUSE_MKNOD] = {do_mknod, NEEDS_NAME, sizeof(struct fuse_mknod_in)},
    [FUSE_MKDIR] = {do_mkdir, NEEDS_NAME, sizeof(struct fuse_mkdir_in)},
    [FUSE_LINK] = {do_link, NEEDS_NAME, sizeof(struct fuse_link_in)},
    [FUSE_UNLINK] = {do_remove, NEEDS_NAME},
    [FUSE_RMDIR] = {do_remove, NEEDS_NAME},
    [FUSE_RENAME] = {do_rename, NEEDS_NAME, sizeof(struct fuse_rename_in)},
    [FUSE_RENAME2] = {do_rename, NEEDS_NAME, sizeof(struct fuse_rename2_in)},
    [FUSE_OPEN] = {do_open, NEEDS_PATH, sizeof(struct fuse_open_in)},
    [FUSE_OPENDIR] = {do_open, NEEDS_PATH},
    [FUSE_CREATE] = {do_create, NEEDS_NAME, sizeof(struct fuse_create_in)},
    [FUSE_READ] = {do_read, NEEDS_NOTHING, sizeof(struct fuse_read_in)},
    [FUSE_WRITE] = {do_write, NEEDS_NOTHING, sizeof(struct fuse_write_in)},
    [FUSE_READDIR] = {do_readdir, NEEDS_NODE, sizeof(struct fuse_read_in)},
    [FUSE_RELEASE] = {do_release, NEEDS_NOTHING, sizeof(struct fuse_release_in)},
    [FUSE_RELEASEDIR] = {do_release, NEEDS_NOTHING, sizeof(struct fuse_release_in)},
    [FUSE_FSYNC] = {do_fsync, NEEDS_NOTHING, sizeof(struct fuse_fsync_in)},
    [FUSE_FSYNCDIR] = {do_fsync, NEEDS_NOTHING, sizeof(struct fuse_fsync_in)},
    [FUSE_FALLOCATE] = {do_fallocate, NEEDS_NOTHING, sizeof(struct fuse_fallocate_in)},
    [FUSE_STATFS] = {do_statfs, NEEDS_PATH},
    [FUSE_GETXATTR] = {do_getxattr, NEEDS_PATH, sizeof(struct fuse_getxattr_in)},
    [FUSE_LISTXATTR] = {do_getxattr, NEEDS_PATH, sizeof(struct fuse_getxattr_in)},
    [FUSE_SETXATTR] = {do_setxattr, NEEDS_PATH, 2 * sizeof(uint32_t)},
    [FUSE_REMOVEXATTR] = {do_removexattr, NEEDS_PATH},
};

static bool dispatch(struct request *r)
{
    uint32_t opcode = r->header->opcode;
    if (opcode >= COUNT_OF(operations) || !operations[opcode].serve)
        return fail(ENOSYS);
    const struct operation *operation = &operations[opcode];
    struct slice fixed;
    if (!slice_take(&r->rest, operation->fixed_bytes, &fixed))
        return fail(EINVAL);
    r->fixed = fixed.at;
    if ((operation->needs != NEEDS_NOTHING && !(r->node = node_find(r->header->nodeid))) ||
        (operation->needs == NEEDS_PATH && !node_path(r->node, NULL, r->path)) ||
        (operation->needs == NEEDS_NAME && !(r->name = take_name(r, r->node, r->path))))
        return false;
    return operation->serve(r);
}

static void serve_request(void)
{
    static struct {
        struct fuse_in_header header;
        char bytes[VM_MESSAGE_BYTES];
    } in;
    static struct {
        struct fuse_out_header header;
        char bytes[VM_TRANSFER_BYTES];
    } out;
    size_t len = read_message(VM_SERVER_PORT, &in, sizeof in.header);
    require(len > 0, "read the VM's file request");
    struct request r = {&in.header, .rest = {in.bytes, len - sizeof in.header}, .out = out.bytes};
    int error = dispatch(&r) ? 0 : errno ? errno : EIO;
    if (in.header.opcode == FUSE_FORGET || in.header.opcode == FUSE_BATCH_FORGET)
        return;
    len = sizeof out.header + (error ? 0 : r.out_len);
    out.header = (struct fuse_out_header){(uint32_t)len, -error, in.header.unique};
    require(fd_write_all(VM_SERVER_PORT, (struct slice){(const char *)&out, len}),
            "answer the VM's file request");
}

void server_main(bool restores)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    umask(0);
    nodes_start();
    require(!restores || nodes_load(), "read the snapshot's list of open files");
    struct pollfd polls[] = {{VM_SERVER_PORT, POLLIN}, {VM_SERVER_CONTROL, POLLIN}};
    for (;;) {
        if (poll(polls, COUNT_OF(polls), -1) < 0)
            continue;
        if (polls[0].revents) {
            serve_request();
            continue;
        }
        char byte;
        require(read_exactly(VM_SERVER_CONTROL, &byte, 1), "hear from the jail's init");
        byte = (char)(nodes_save() ? 0 : errno ? errno : EIO);
        require(write(VM_SERVER_CONTROL, &byte, 1) == 1, "answer the jail's init");
    }
}
