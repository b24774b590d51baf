#include "image/tree/pack.h"

#include "base/buf.h"
#include "image/format/digest.h"
#include "image/tree/libarchive.h"
#include "image/tree/walk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>
#include <zlib.h>

enum { BLOCK_BYTES = 128 * KIB };

struct packer {
    struct archive *tar;
    struct archive_entry *header;
    gzFile gzip;
    struct hasher hasher;
    bool reserved_name;
    char block[BLOCK_BYTES];
};

static la_ssize_t write_block(struct archive *tar UNUSED, void *owner, const void *at, size_t len)
{
    struct packer *p = owner;
    hasher_add(&p->hasher, (struct slice){at, len});
    return gzfwrite(at, 1, len, p->gzip) == len ? (la_ssize_t)len : -1;
}

static void start_header(struct packer *p, const char *path, mode_t mode)
{
    libarchive.entry_clear(p->header);
    libarchive.entry_copy_pathname(p->header, path);
    libarchive.entry_set_mode(p->header, mode);
    libarchive.entry_set_size(p->header, 0);
}

/* In the C locale a name that is not ASCII gets a warning, and keeps its bytes. */
static bool write_header(struct packer *p)
{
    return libarchive.write_header(p->tar, p->header) >= ARCHIVE_WARN;
}

static bool write_marker(struct packer *p, struct slice directory, const char *prefix,
                         const char *name)
{
    AUTO_BUF struct buf path = {0};
    buf_printf(&path, "%.*s%s%s", SLICE_ARG(directory), prefix, name);
    start_header(p, buf_text(&path), S_IFREG);
    return write_header(p);
}

static bool add_attribute(void *header, const char *name, struct slice value)
{
    libarchive.entry_xattr_add_entry(header, name, value.at, value.len);
    return true;
}

static bool write_content(struct packer *p, int fd)
{
    for (ssize_t len; (len = read(fd, p->block, sizeof p->block)) != 0;)
        if (len < 0 || libarchive.write_data(p->tar, p->block, (size_t)len) != len)
            return false;
    return true;
}

static bool write_entry(void *context, const struct walk_entry *entry)
{
    struct packer *p = context;
    const struct stat *status = &entry->status;
    struct slice path = slice_of(entry->path);
    p->reserved_name = slice_starts(slice_of(entry->name), SLICE(WHITEOUT_PREFIX));
    if (p->reserved_name) {
        errno = EINVAL;
        return false;
    }
    if (node_is_whiteout(status))
        return write_marker(p, slice_first(path, path.len - strlen(entry->name)), WHITEOUT_PREFIX,
                            entry->name);
    start_header(p, entry->path, status->st_mode);
    libarchive.entry_set_uid(p->header, status->st_uid);
    libarchive.entry_set_gid(p->header, status->st_gid);
    libarchive.entry_set_mtime(p->header, status->st_mtim.tv_sec, 0);
    if (entry->same_as) {
        libarchive.entry_copy_hardlink(p->header, entry->same_as);
        return write_header(p);
    }
    if (S_ISLNK(status->st_mode)) {
        char target[PATH_MAX] = "";
        if (readlinkat(entry->directory, entry->name, target, sizeof target - 1) < 0)
            return false;
        libarchive.entry_copy_symlink(p->header, target);
    }
    if (!S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode))
        return write_header(p);

    AUTO_CLOSE int fd = node_open(entry->directory, entry->name, O_RDONLY);
    if (fd < 0 || !node_visit_attributes(fd, add_attribute, p->header))
        return false;
    if (S_ISDIR(status->st_mode))
        return write_header(p) && (!entry->opaque || write_marker(p, path, "/", OPAQUE_MARKER));
    libarchive.entry_set_size(p->header, status->st_size);
    return write_header(p) && write_content(p, fd);
}

static bool write_tar(struct packer *p, int layer, struct problem *problem)
{
    struct walk walk = {.visit = write_entry, .context = p, .usage = &(struct tree_usage){0}};
    if (libarchive.write_set_format_pax_restricted(p->tar) != ARCHIVE_OK ||
        libarchive.write_set_options(p->tar, "xattrheader=SCHILY") != ARCHIVE_OK ||
        libarchive.write_set_bytes_in_last_block(p->tar, 1) != ARCHIVE_OK ||
        libarchive.write_open(p->tar, p, NULL, write_block, NULL) != ARCHIVE_OK)
        return problem_set(problem, "cannot start an archive: %s", libarchive_error(p->tar));
    if (!walk_tree(&walk, layer, problem))
        return problem_prefix(problem, "%s",
                              p->reserved_name ? "in an archive, a name that begins with '.wh.' "
                                                 "would mean a deletion"
                                               : "cannot pack a layer");
    return libarchive.write_close(p->tar) == ARCHIVE_OK ||
           problem_errno(problem, "cannot write the archive");
}

bool pack_layer(int layer, int archive, char diff_id[DIGEST_BYTES], struct problem *problem)
{
    if (!libarchive_load(problem))
        return false;
    AUTO_FREE struct packer *p = must_calloc(1, sizeof *p);
    p->tar = must_have(libarchive.write_new());
    p->header = must_have(libarchive.entry_new());
    p->gzip = must_have(gzdopen(dup(archive), "wb"));
    hasher_start(&p->hasher);
    bool done = write_tar(p, layer, problem);
    libarchive.write_free(p->tar);
    libarchive.entry_free(p->header);
    hasher_finish(&p->hasher, diff_id);
    bool flushed = gzclose(p->gzip) == Z_OK;
    return done && (flushed || problem_errno(problem, "cannot write the archive"));
}
