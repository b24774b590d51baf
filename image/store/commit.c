#include "image/commit.h"

#include "image/format/limits.h"
#include "image/format/manifest.h"
#include "image/store/draft.h"
#include "image/store/record.h"
#include "image/tree/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#define STEP "yett snapshot" /* In the image's history. */

struct copier {
    const struct image_commit *commit;
    bool only_transient;
    int directories[TREE_DEPTH + 1]; /* The copy's, by depth. */
    /* Set only when the host's root copies between two ranges, outside any user namespace. */
    uint32_t id_shift, root_id;
    struct tree_usage usage;
};

static struct stat shifted(const struct copier *copier, struct stat status)
{
    status.st_uid += copier->id_shift;
    status.st_gid += copier->id_shift;
    /* What yett itself put there, with ids from outside the sandbox's range, becomes root's. */
    if (copier->root_id && status.st_uid - copier->root_id >= ID_MAP_IDS)
        status.st_uid = copier->root_id;
    if (copier->root_id && status.st_gid - copier->root_id >= ID_MAP_IDS)
        status.st_gid = copier->root_id;
    return status;
}

static bool copy_entry(void *context, const struct walk_entry *entry)
{
    struct copier *copier = context;
    int to = copier->directories[entry->depth];
    struct stat status = shifted(copier, entry->status);
    if (node_is_whiteout(&status))
        return node_make_whiteout(to, entry->name);
    if (entry->same_as)
        return linkat(copier->directories[0], entry->same_as, to, entry->name, 0) == 0;
    if (!node_copy(entry->directory, entry->name, &status, to, copier->root_id))
        return false;
    if (!S_ISDIR(status.st_mode))
        return true;
    int inside = node_open(to, entry->name, O_RDONLY | O_DIRECTORY);
    copier->directories[entry->depth + 1] = inside;
    return inside >= 0 && (!entry->opaque || node_make_opaque(inside));
}

static bool finish_directory(void *context, const struct walk_entry *entry)
{
    struct copier *copier = context;
    int *inside = &copier->directories[entry->depth + 1];
    bool done =
        futimens(*inside, (struct timespec[]){entry->status.st_mtim, entry->status.st_mtim}) == 0;
    close_descriptor(inside);
    return done;
}

static bool run_copy(void *argument, struct problem *problem)
{
    struct copier *copier = argument;
    for (size_t i = 1; i < COUNT_OF(copier->directories); i++)
        copier->directories[i] = -1;
    struct walk walk = {copy_entry,
                        finish_directory,
                        copier,
                        copier->commit->leave_out,
                        &copier->usage,
                        copier->commit->transient,
                        copier->only_transient};
    bool done = walk_tree(&walk, copier->commit->upper, problem);
    for (size_t i = 1; i < COUNT_OF(copier->directories); i++)
        close_descriptor(&copier->directories[i]);
    return done || problem_prefix(problem, "cannot copy the sandbox's files");
}

static bool add_upper(struct draft *draft, const struct image_commit *commit, bool only_transient,
                      struct problem *problem)
{
    const struct id_map *map = &draft->store.map;
    const struct id_map *upper_map = commit->upper_map ? commit->upper_map : map;
    bool shift = upper_map->users.root != map->users.root;
    INVARIANT(!shift || (map->kind == ID_MAP_UNUSED && upper_map->kind == ID_MAP_UNUSED));
    struct tree_usage beneath = draft_usage_beneath(draft, draft->count);
    if (!draft_add_empty(draft, problem))
        return false;
    struct layer *layer = &draft->layers[draft->count - 1];
    AUTO_CLOSE int tree = layer_open(&draft->store, layer->name, "", O_RDONLY | O_DIRECTORY);
    if (tree < 0)
        return problem_errno(problem, "cannot open the new layer");
    struct copier *copier = shared_memory_new(sizeof *copier);
    *copier = (struct copier){.commit = commit,
                              .only_transient = only_transient,
                              .directories = {tree},
                              .id_shift = map->users.root - upper_map->users.root,
                              .root_id = shift ? map->users.root : 0,
                              .usage = beneath};
    bool done = shift ? run_copy(copier, problem) : id_map_run(map, run_copy, copier, problem);
    layer->bytes = copier->usage.bytes;
    layer->entries = copier->usage.image_entries - beneath.image_entries;
    shared_memory_free(copier, sizeof *copier);
    return done;
}

static bool top_layer_has_only(const struct draft *draft, const char *name)
{
    const char *layer = draft->layers[draft->count - 1].name;
    DIR *top = fdopendir(layer_open(&draft->store, layer, "", O_RDONLY | O_DIRECTORY));
    if (!top)
        return false;
    bool has_it = false, has_other = false;
    for (struct dirent *entry; (entry = readdir(top));) {
        if (strcmp(entry->d_name, name) == 0)
            has_it = true;
        else if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            has_other = true;
    }
    closedir(top);
    return has_it && !has_other;
}

static bool add_layer(struct draft *draft, const struct image_commit *commit, bool only_transient,
                      json_t *config, struct problem *problem)
{
    if (!add_upper(draft, commit, only_transient, problem))
        return false;
    /* The true diff_id is known once the layer is packed, and a push puts it in. */
    char stand_in[DIGEST_BYTES];
    digest_of(slice_of(draft->layers[draft->count - 1].name), stand_in);
    return config_add_step(config, STEP, stand_in, &commit->config, problem);
}

static bool add_changes(struct draft *draft, const struct image_commit *commit, json_t *config,
                        struct problem *problem)
{
    if (commit->upper < 0)
        return config_add_step(config, STEP, NULL, &commit->config, problem);
    if (commit->transient && top_layer_has_only(draft, commit->transient)) {
        draft_drop_stored(draft);
        config_drop_layer(config);
    }
    return add_layer(draft, commit, false, config, problem) &&
           (!commit->with_transient || add_layer(draft, commit, true, config, problem));
}

static bool commit_draft(struct draft *draft, const struct image_commit *commit,
                         struct image_name name, struct problem *problem)
{
    json_auto_t *config =
        config_parse(commit->base->record->config, commit->base->layer_count, problem);
    if (!config || !draft_add_image(draft, commit->base, problem) ||
        !add_changes(draft, commit, config, problem))
        return false;
    AUTO_BUF struct buf text = {0};
    document_write(config, &text);
    return draft_save(draft, name, buf_slice(&text), commit->note, problem);
}

bool image_commit(const struct image_commit *commit, struct image_name name,
                  struct problem *problem)
{
    struct record_key key;
    AUTO_DRAFT struct draft *draft =
        record_key_of(name, &key, problem) ? draft_open(problem) : NULL;
    return draft && (commit_draft(draft, commit, name, problem) ||
                     image_store_explain(&draft->store, problem));
}
