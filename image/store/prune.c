#include "base/buf.h"
#include "image/store/record.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* A set of layer names, once it is sorted. */
static char *name_at(const struct buf *names, size_t i)
{
    return (char *)buf_slice(names).at + i * LAYER_NAME_BYTES;
}

static size_t name_count(const struct buf *names)
{
    return names->len / LAYER_NAME_BYTES;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool has_name(const struct buf *names, const char *name)
{
    return names->len &&
           bsearch(name, name_at(names, 0), name_count(names), LAYER_NAME_BYTES, compare_names);
}

static void add_layers(void *names, struct image *image)
{
    for (size_t i = 0; i < image->layer_count; i++)
        buf_add(names, (struct slice){image->layers[i], LAYER_NAME_BYTES});
    image_close(image);
}

static bool read_named_layers(const struct image_store *store, struct buf *names,
                              struct problem *problem)
{
    buf_truncate(names, 0);
    if (!image_record_read_all(store, add_layers, names, problem))
        return false;
    if (names->len)
        qsort(name_at(names, 0), name_count(names), LAYER_NAME_BYTES, compare_names);
    return !names->failed || problem_set(problem, "out of memory");
}

static DIR *list(int directory)
{
    return fdopendir(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static bool lock_unnamed(const struct image_store *store, const struct buf *named,
                         struct buf *locked, struct image_pruned *pruned, struct problem *problem)
{
    DIR *layers = list(store->layers);
    if (!layers)
        return problem_errno(problem, "cannot read %s/layers", store->path);
    for (struct dirent *entry; (entry = readdir(layers));) {
        if (!layer_name_valid(slice_of(entry->d_name)) || has_name(named, entry->d_name))
            continue;
        if (layer_lock(store, entry->d_name, LAYER_REMOVE))
            buf_add(locked, (struct slice){entry->d_name, LAYER_NAME_BYTES});
        else
            pruned->layers_in_use++;
    }
    closedir(layers);
    return true;
}

static void remove_dangling_keys(const struct image_store *store)
{
    DIR *index = list(store->index);
    if (!index)
        return;
    for (struct dirent *entry; (entry = readdir(index));) {
        char name[LAYER_NAME_BYTES] = "";
        if (readlinkat(store->index, entry->d_name, name, sizeof name - 1) > 0 &&
            faccessat(store->layers, name, F_OK, AT_EACCESS) != 0 && errno == ENOENT)
            unlinkat(store->index, entry->d_name, 0);
    }
    closedir(index);
}

bool image_prune(struct image_pruned *pruned, struct problem *problem)
{
    *pruned = (struct image_pruned){0};
    AUTO_IMAGE_STORE struct image_store store = {0};
    AUTO_BUF struct buf named = {0};
    AUTO_BUF struct buf locked = {0};
    if (!image_store_open(&store, problem))
        return false;
    /* One chooses at a time, or each could pass over a layer that the other only looked at. */
    TEMP_FAILURE_RETRY(flock(store.root, LOCK_EX));
    /* An image may have been named before its layers were locked here, so the names are read
     * again. After that none can be, since naming a layer takes its lock. */
    if (!read_named_layers(&store, &named, problem) ||
        !lock_unnamed(&store, &named, &locked, pruned, problem) ||
        (locked.len && !read_named_layers(&store, &named, problem)))
        return false;
    for (size_t i = 0; i < name_count(&locked); i++)
        if (has_name(&named, name_at(&locked, i)))
            layer_lock(&store, name_at(&locked, i), LAYER_UNLOCK);
    /* Removing may take long, and a pull that also prunes need not wait for it. */
    flock(store.root, LOCK_UN);

    bool done = true;
    for (size_t i = 0; i < name_count(&locked); i++) {
        const char *name = name_at(&locked, i);
        if (has_name(&named, name))
            continue;
        struct layer layer;
        struct problem draft;
        uint64_t bytes =
            layer_load(&store, name, &layer, &draft) ? layer.bytes + layer.archive.size : 0;
        if (layer_remove(&store, name, problem)) {
            pruned->layers++;
            pruned->bytes += bytes;
        } else {
            done = false;
        }
        layer_lock(&store, name, LAYER_UNLOCK);
    }
    if (locked.len)
        remove_dangling_keys(&store);
    return done;
}
