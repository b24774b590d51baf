#include "sandbox/fs/image_changes.h"

#include "image/image.h"
#include "sandbox/fs/own_files.h"

#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

struct listing {
    const struct image *image;
    struct slice own;
    struct buf *list; /* A change, a number or nothing, and a path; each with its NUL. */
    struct buf path;
    uint64_t count, unlisted;
    int layers;
    /* At each depth, the layers that the directory being read is merged with. */
    bool merged[SCAN_MAX_DEPTH + 1][IMAGE_LAYERS_MAX];
};

static bool is_opaque(int parent, const char *path)
{
    AUTO_CLOSE int directory =
        openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    char mark = 0;
    return fgetxattr(directory, "user.overlay.opaque", &mark, 1) == 1 && mark == 'y';
}

/* The type of the entry in the image, as overlayfs would find it, or 0. */
static mode_t look_in_layers(struct listing *listing, const struct scan_entry *entry)
{
    bool *beneath = listing->merged[entry->depth + 1];
    memset(beneath, 0, listing->image->layer_count);
    mode_t type = 0;
    for (size_t i = 0; i < listing->image->layer_count; i++) {
        if (entry->depth && !listing->merged[entry->depth][i])
            continue;
        buf_truncate(&listing->path, 0);
        buf_printf(&listing->path, "%s%s", listing->image->layers[i], entry->path.at);
        const char *path = buf_text(&listing->path);
        struct stat status;
        if (fstatat(listing->layers, path, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (!S_ISDIR(status.st_mode))
            return type || S_ISCHR(status.st_mode) ? type : status.st_mode & S_IFMT;
        type = S_IFDIR;
        beneath[i] = true;
        if (is_opaque(listing->layers, path))
            break;
    }
    return type;
}

static void add(struct listing *listing, const char *change, struct slice path, bool sized,
                uint64_t size)
{
    if (++listing->count > IMAGE_CHANGES_MAX_EVENTS ||
        listing->list->len + path.len > IMAGE_CHANGES_MAX_BYTES / 2) {
        listing->unlisted++;
        return;
    }
    buf_printf(listing->list, "%s%c", change, '\0');
    if (sized)
        buf_printf(listing->list, "%ju", (uintmax_t)size);
    buf_printf(listing->list, "%c%s%c", '\0', path.at, '\0');
}

static bool visit(void *context, const struct scan_entry *entry)
{
    struct listing *listing = context;
    mode_t type = entry->status.st_mode & S_IFMT, before = look_in_layers(listing, entry);
    bool is_directory = type == S_IFDIR, is_whiteout = type == S_IFCHR;
    bool is_own = own_files_have(listing->own, entry);
    if (before && (is_whiteout || is_directory != (before == S_IFDIR) ||
                   (is_directory && is_opaque(entry->parent, entry->name)))) {
        add(listing, "deleted", entry->path, false, 0);
        memset(listing->merged[entry->depth + 1], 0, IMAGE_LAYERS_MAX);
        before = 0;
    }
    if (!is_whiteout && !is_own && !(is_directory && before))
        add(listing, before ? "changed" : "created", entry->path, !is_directory,
            (uint64_t)entry->status.st_size);
    return true;
}

void image_changes_list(const struct plan *plan, struct slice own, struct buf *list)
{
    AUTO_FREE struct listing *listing = must_calloc(1, sizeof *listing);
    AUTO_CLOSE int layers = open(plan->image->layer_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    listing->image = plan->image;
    listing->own = own;
    listing->list = list;
    listing->layers = layers;
    if (!scan_tree(plan->upper.changes, visit, listing))
        listing->unlisted++;
    if (listing->unlisted)
        buf_printf(list, "unlisted%c%ju%c/%c", '\0', (uintmax_t)listing->unlisted, '\0', '\0');
    buf_free(&listing->path);
}

void image_changes_record(struct slice list, struct audit_log *log, const char *sandbox)
{
    for (struct slice change, digits, path; slice_take_until(&list, '\0', &change) &&
                                            slice_take_until(&list, '\0', &digits) &&
                                            slice_take_until(&list, '\0', &path);) {
        uint64_t number;
        audit_begin(log, "file", sandbox);
        audit_text(log, "change", change);
        audit_text(log, "path", path);
        if (slice_to_u64(digits, &number))
            audit_number(log, slice_equal(change, SLICE("unlisted")) ? "count" : "size",
                         (int64_t)number);
        audit_end(log);
    }
}
