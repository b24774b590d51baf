#include "image/store/draft.h"

#include "base/replace.h"
#include "image/store/record.h"
#include "image/tree/libarchive.h"
#include "image/tree/unpack.h"
#include "image/tree/walk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Up to this many new files are synced one by one. syncfs is quicker for more, but also waits for
 * what every other process has written. */
enum { FEW_FILES = 64 };

void *shared_memory_new(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return must_have(memory == MAP_FAILED ? NULL : memory);
}

void shared_memory_free(void *memory, size_t size)
{
    munmap(memory, size);
}

struct draft *draft_open(struct problem *problem)
{
    struct draft *draft = must_calloc(1, sizeof *draft);
    if (!image_store_open(&draft->store, problem))
        draft_close(&draft);
    return draft;
}

/* What cannot be removed now is left for pruning. */
static void discard(struct draft *draft, size_t i)
{
    struct problem ignored;
    if (draft->is_new[i] && layer_remove(&draft->store, draft->layers[i].name, &ignored))
        draft->is_new[i] = false;
}

void draft_close(struct draft **draft)
{
    if (!*draft)
        return;
    for (size_t i = 0; i < (*draft)->count; i++)
        discard(*draft, i);
    image_store_close(&(*draft)->store);
    free(*draft);
    *draft = NULL;
}

static bool has_room(const struct draft *draft, struct problem *problem)
{
    return draft->count < IMAGE_LAYERS_MAX ||
           problem_set(problem, "the image would have more than the limit of %d layers",
                       IMAGE_LAYERS_MAX);
}

bool draft_add_stored(struct draft *draft, const char *name, struct problem *problem)
{
    if (!has_room(draft, problem))
        return false;
    if (!layer_lock(&draft->store, name, LAYER_USE))
        return problem_errno(problem, "cannot lock a layer");
    return layer_load(&draft->store, name, &draft->layers[draft->count++], problem);
}

bool draft_add_image(struct draft *draft, const struct image *image, struct problem *problem)
{
    if (strcmp(image->record->map_text, draft->store.map_text) != 0)
        return problem_set(problem,
                           "%s was opened with other subordinate ids than this process "
                           "has: see `yett doctor`",
                           image->name);
    for (size_t i = image->layer_count; i-- > 0;)
        if (!draft_add_stored(draft, image->layers[i], problem))
            return false;
    return true;
}

void draft_drop_stored(struct draft *draft)
{
    INVARIANT(draft->count && !draft->is_new[draft->count - 1]);
    draft->layers[--draft->count] = (struct layer){0};
}

bool draft_add_empty(struct draft *draft, struct problem *problem)
{
    if (!has_room(draft, problem) ||
        !layer_create(&draft->store, &draft->layers[draft->count], problem))
        return false;
    draft->is_new[draft->count++] = true;
    return true;
}

/* How a tar unpacks depends on the layers beneath it, as when it writes through a link of theirs.
 */
static void make_key(struct draft *draft, const char *digest)
{
    size_t i = draft->count;
    const char *beneath = i == 0                ? draft->store.map_text
                          : *draft->keys[i - 1] ? draft->keys[i - 1]
                                                : draft->layers[i - 1].name;
    char text[ID_MAP_TEXT_BYTES + DIGEST_BYTES + 1];
    snprintf(text, sizeof text, "%s %s", beneath, digest);
    digest_of(slice_of(text), draft->keys[i]);
}

static bool check_diff_id(const char *stated, const char *found, struct problem *problem)
{
    return !*stated || strcmp(stated, found) == 0 ||
           problem_set(problem,
                       "the layer does not match the config's diff_id: expected %s, got %s", stated,
                       found);
}

bool draft_add_archive(struct draft *draft, const struct descriptor *archive, const char *diff_id,
                       struct problem *problem)
{
    if (!has_room(draft, problem))
        return false;
    make_key(draft, archive->digest);
    struct layer *layer = &draft->layers[draft->count];
    if (layer_find(&draft->store, digest_hex(draft->keys[draft->count]), layer)) {
        draft->count++;
        return descriptor_check(archive, &layer->archive, problem) &&
               check_diff_id(diff_id, layer->diff_id, problem);
    }
    *layer = (struct layer){.archive = *archive};
    snprintf(layer->diff_id, sizeof layer->diff_id, "%s", diff_id);
    return draft_add_empty(draft, problem);
}

struct tree_usage draft_usage_beneath(const struct draft *draft, size_t layer)
{
    struct tree_usage usage = {0};
    for (size_t i = 0; i < layer; i++) {
        usage.image_bytes += draft->layers[i].bytes;
        usage.image_entries += draft->layers[i].entries;
    }
    return usage;
}

struct unpack_job {
    const struct draft *draft;
    struct unpack unpack;
    struct tree_usage usage;
};

static bool run_unpack(void *argument, struct problem *problem)
{
    struct unpack_job *job = argument;
    struct unpack unpack = job->unpack;
    int trees[IMAGE_LAYERS_MAX];
    for (size_t i = 0; i < unpack.stack.count; i++) {
        const char *name = job->draft->layers[unpack.stack.count - 1 - i].name;
        trees[i] = layer_open(&job->draft->store, name, "", O_RDONLY | O_DIRECTORY);
        if (trees[i] < 0)
            return problem_errno(problem, "cannot open the layer %s", name);
    }
    unpack.stack.layers = trees;
    bool done = unpack_layer(&unpack, problem);
    memcpy(job->unpack.diff_id, unpack.diff_id, DIGEST_BYTES);
    return done;
}

bool draft_unpack(struct draft *draft, size_t i, bool as_root, struct problem *problem)
{
    struct layer *layer = &draft->layers[i];
    const struct id_map *map = &draft->store.map;
    if (!libarchive_load(problem))
        return false;
    AUTO_CLOSE int archive = layer_open(&draft->store, layer->name, ".tar", O_RDONLY);
    if (archive < 0)
        return problem_errno(problem, "cannot open the layer's archive");
    struct unpack_job *job = shared_memory_new(sizeof *job);
    struct tree_usage beneath = draft_usage_beneath(draft, i);
    *job = (struct unpack_job){.draft = draft,
                               .usage = beneath,
                               .unpack = {.archive = archive,
                                          .stack = {.count = i + 1, .usage = &job->usage},
                                          .users = as_root ? 1 : map->users.count,
                                          .groups = as_root ? 1 : map->groups.count}};
    bool done = id_map_run(map, run_unpack, job, problem) &&
                check_diff_id(layer->diff_id, job->unpack.diff_id, problem);
    memcpy(layer->diff_id, job->unpack.diff_id, DIGEST_BYTES);
    layer->bytes = job->usage.bytes;
    layer->entries = job->usage.image_entries - beneath.image_entries;
    shared_memory_free(job, sizeof *job);
    return done;
}

static bool sync_entry(void *context UNUSED, const struct walk_entry *entry)
{
    if (!S_ISREG(entry->status.st_mode) && !S_ISDIR(entry->status.st_mode))
        return true;
    AUTO_CLOSE int fd = node_open(entry->directory, entry->name, O_RDONLY);
    return fd >= 0 && fsync(fd) == 0;
}

static bool run_sync(void *argument, struct problem *problem)
{
    const struct draft *draft = argument;
    for (size_t i = 0; i < draft->count; i++) {
        if (!draft->is_new[i])
            continue;
        AUTO_CLOSE int tree = layer_open(&draft->store, draft->layers[i].name, "", O_RDONLY);
        struct walk walk = {.visit = sync_entry, .usage = &(struct tree_usage){0}};
        if (fsync(tree) != 0)
            return problem_errno(problem, "cannot write to the image store");
        if (!walk_tree(&walk, tree, problem))
            return problem_prefix(problem, "cannot write to the image store");
    }
    return true;
}

/* After a loss of power, a layer that is marked whole must be so. */
static bool sync_new_layers(struct draft *draft, struct problem *problem)
{
    uint64_t files = 0;
    for (size_t i = 0; i < draft->count; i++) {
        const struct layer *layer = &draft->layers[i];
        if (!draft->is_new[i])
            continue;
        files += 1 + layer->entries;
        AUTO_CLOSE int archive = layer_open(&draft->store, layer->name, ".tar", O_RDONLY);
        if (*layer->archive.digest && fsync(archive) != 0)
            return problem_errno(problem, "cannot write to the image store");
    }
    if (files <= FEW_FILES)
        return !files || id_map_run(&draft->store.map, run_sync, draft, problem);
    return syncfs(draft->store.layers) == 0 ||
           problem_errno(problem, "cannot write to the image store");
}

/* Another process may have stored the same layer meanwhile, and then that one is used. */
static bool publish(struct draft *draft, size_t i, struct problem *problem)
{
    const struct image_store *store = &draft->store;
    const char *key = *draft->keys[i] ? digest_hex(draft->keys[i]) : NULL;
    struct layer other;
    if (key && layer_find(store, key, &other)) {
        discard(draft, i);
        draft->layers[i] = other;
    } else if (!layer_save(store, &draft->layers[i], problem)) {
        return false;
    } else if (key && !replace_with_link(store->index, key, draft->layers[i].name)) {
        return problem_errno(problem, "cannot write to the image store");
    }
    draft->is_new[i] = false;
    return true;
}

bool draft_save(struct draft *draft, struct image_name name, struct slice config, const char *note,
                struct problem *problem)
{
    struct record_key key;
    if (!record_key_of(name, &key, problem) || !sync_new_layers(draft, problem))
        return false;
    for (size_t i = 0; i < draft->count; i++)
        if (draft->is_new[i] && !publish(draft, i, problem))
            return false;
    if (fsync(draft->store.layers) != 0)
        return problem_errno(problem, "cannot write to the image store");
    bool replaces = faccessat(draft->store.names, key.file, F_OK, AT_EACCESS) == 0;
    if (!image_record_write(&draft->store, name, draft->layers, draft->count, config, note,
                            problem))
        return false;
    struct image_pruned pruned;
    struct problem left;
    if (replaces && !image_prune(&pruned, &left))
        say("the replaced image's layers remain: %s", left.text);
    return true;
}
