/* Opening, listing and removing images by name. */
#include "base/buf.h"
#include "base/user_directory.h"
#include "image/format/reference.h"
#include "image/store/draft.h"
#include "image/store/record.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { OPEN_ATTEMPTS = 16 };

static enum image_result missing(const struct record_key *key, struct problem *problem)
{
    problem_set(problem, "there is no image %s: give a NAME that `yett image ls` lists",
                reference_shorten(key->name));
    return IMAGE_MISSING;
}

/* A snapshot has no archive to unpack again. Its files still fit if root owns them all, and root's
 * ids are the same. */
static bool add_snapshot_layer(struct draft *draft, const struct image *image, const char *name,
                               struct problem *problem)
{
    const struct id_map *map = &draft->store.map;
    if (image->record->root_user == map->users.root &&
        image->record->root_group == map->groups.root)
        return draft_add_stored(draft, name, problem);
    return problem_set(problem,
                       "it is a snapshot that was made with the ids %s, and yours are now "
                       "%s: see `yett doctor`, and restore /etc/subuid and /etc/subgid",
                       image->record->map_text, draft->store.map_text);
}

static bool add_layer_again(struct draft *draft, const struct image *image, const char *name,
                            struct problem *problem)
{
    const struct image_store *store = &draft->store;
    struct layer old;
    if (!layer_load(store, name, &old, problem))
        return false;
    if (!*old.archive.digest)
        return add_snapshot_layer(draft, image, name, problem);
    if (!draft_add_archive(draft, &old.archive, old.diff_id, problem))
        return false;
    size_t top = draft->count - 1;
    if (!draft->is_new[top])
        return true;
    char from[LAYER_FILE_BYTES], to[LAYER_FILE_BYTES];
    layer_file_name(name, ".tar", from);
    layer_file_name(draft->layers[top].name, ".tar", to);
    if (linkat(store->layers, from, store->layers, to, 0) != 0)
        return problem_errno(problem, "cannot link the layer's archive");
    return draft_unpack(draft, top, false, problem);
}

static bool unpack_again(const struct image *image, struct problem *problem)
{
    AUTO_DRAFT struct draft *draft = draft_open(problem);
    if (!draft)
        return false;
    bool done = true;
    for (size_t i = image->layer_count; done && i-- > 0;)
        done = add_layer_again(draft, image, image->layers[i], problem);
    if (done && draft_save(draft, (struct image_name){image->name, image->owner},
                           image->record->config, image->note, problem))
        return true;
    problem_prefix(problem, "cannot unpack %s for your present ids",
                   reference_shorten(image->name));
    return image_store_explain(&draft->store, problem);
}

static bool lock_layers(const struct image_store *store, const struct image *image,
                        enum layer_lock kind, struct problem *problem)
{
    for (size_t i = 0; i < image->layer_count; i++)
        if (!layer_lock(store, image->layers[i], kind))
            return problem_errno(problem, "cannot lock a layer");
    return true;
}

enum image_result image_open(struct image_name name, struct image **out, struct problem *problem)
{
    *out = NULL;
    struct record_key key;
    AUTO_IMAGE_STORE struct image_store store = {0};
    if (!record_key_of(name, &key, problem) || !image_store_open(&store, problem))
        return IMAGE_FAILED;
    for (int attempt = 0; attempt < OPEN_ATTEMPTS; attempt++) {
        AUTO_CLOSE int fd = openat(store.names, key.file, O_RDONLY | O_CLOEXEC);
        if (fd < 0 && errno == ENOENT)
            return missing(&key, problem);
        struct image *image = image_record_read(&store, fd, key.file, problem);
        bool ok = image && lock_layers(&store, image, LAYER_USE, problem);
        /* If the record still has its name now, no layer was pruned before the lock. */
        struct stat status;
        if (ok && fstat(fd, &status) == 0 && status.st_nlink > 0) {
            if (strcmp(image->record->map_text, store.map_text) == 0) {
                image->lock = store.locks;
                store.locks = -1;
                *out = image;
                return IMAGE_FOUND;
            }
            ok = unpack_again(image, problem);
        }
        ok = ok && lock_layers(&store, image, LAYER_UNLOCK, problem);
        image_close(image);
        if (!ok)
            return IMAGE_FAILED;
    }
    problem_set(problem, "%s keeps being replaced: try again", key.name);
    return IMAGE_FAILED;
}

bool image_exists(struct image_name name)
{
    struct record_key key;
    struct problem ignored;
    AUTO_FREE char *data = user_data_directory(&ignored);
    if (!data || !record_key_of(name, &key, &ignored))
        return false;
    AUTO_BUF struct buf path = {0};
    buf_printf(&path, "%s/images/names/%s", data, key.file);
    return faccessat(AT_FDCWD, buf_text(&path), F_OK, AT_EACCESS) == 0;
}

enum image_result image_remove(struct image_name name, struct problem *problem)
{
    struct record_key key;
    AUTO_IMAGE_STORE struct image_store store = {0};
    if (!record_key_of(name, &key, problem) || !image_store_open(&store, problem))
        return IMAGE_FAILED;
    /* The name must be gone from the disk before its layers are. */
    if (unlinkat(store.names, key.file, 0) != 0 || fsync(store.names) != 0) {
        if (errno == ENOENT)
            return missing(&key, problem);
        problem_errno(problem, "cannot remove %s", key.name);
        return IMAGE_FAILED;
    }
    struct image_pruned pruned;
    if (image_prune(&pruned, problem))
        return IMAGE_FOUND;
    problem_prefix(problem, "the name is gone, but not every layer");
    return IMAGE_FAILED;
}

struct listing {
    const char *owner;
    bool every_owner;
    struct image **images;
    size_t count;
};

static void add_to_listing(void *context, struct image *image)
{
    struct listing *listing = context;
    bool owned = listing->owner && image->owner ? strcmp(listing->owner, image->owner) == 0
                                                : listing->owner == image->owner;
    if (!owned && !listing->every_owner) {
        image_close(image);
        return;
    }
    listing->images =
        must_have(reallocarray(listing->images, listing->count + 1, sizeof(struct image *)));
    listing->images[listing->count++] = image;
}

static int compare_images(const void *a, const void *b)
{
    return strcmp((*(struct image *const *)a)->name, (*(struct image *const *)b)->name);
}

bool image_list(const char *owner, bool every_owner, image_visitor *visit, void *context,
                struct problem *problem)
{
    AUTO_IMAGE_STORE struct image_store store = {0};
    struct listing listing = {owner, every_owner};
    bool done = image_store_open(&store, problem) &&
                image_record_read_all(&store, add_to_listing, &listing, problem);
    if (listing.count)
        qsort(listing.images, listing.count, sizeof(struct image *), compare_images);
    for (size_t i = 0; i < listing.count; i++) {
        if (done)
            visit(context, listing.images[i]);
        image_close(listing.images[i]);
    }
    free(listing.images);
    return done;
}
