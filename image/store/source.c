#include "image/store/source.h"

#include "image/format/limits.h"

static bool read_checked(const struct image_source *source, const struct descriptor *wanted,
                         bool is_manifest, struct buf *out, struct problem *problem)
{
    buf_truncate(out, 0);
    if (!source->read_document(source->context, wanted->digest, is_manifest,
                               is_manifest ? MANIFEST_BYTES : CONFIG_BYTES, out, problem))
        return false;
    struct descriptor found = {.size = out->len};
    digest_of(buf_slice(out), found.digest);
    return descriptor_check(wanted, &found, problem);
}

static bool unpack_new_layers(const struct image_source *source, struct draft *draft,
                              struct problem *problem)
{
    uint64_t done = 0, total = 0;
    for (size_t i = 0; i < draft->count; i++)
        total += draft->is_new[i] ? draft->layers[i].archive.size : 0;
    for (size_t i = 0; i < draft->count; i++) {
        if (!draft->is_new[i])
            continue;
        if (source->progress)
            source->progress(source->context, "unpacking", done, total);
        if (!draft_unpack(draft, i, false, problem))
            return problem_prefix(problem, "layer %zu", i + 1);
        done += draft->layers[i].archive.size;
    }
    if (source->progress && total)
        source->progress(source->context, "unpacking", total, total);
    return true;
}

bool source_store_layers(const struct image_source *source, const struct manifest *manifest,
                         struct slice config_text, struct image_name name, struct problem *problem)
{
    json_auto_t *config = config_parse(config_text, manifest->layer_count, problem);
    AUTO_DRAFT struct draft *draft = config ? draft_open(problem) : NULL;
    if (!draft)
        return false;
    bool done = true;
    for (size_t i = 0; done && i < manifest->layer_count; i++)
        done = draft_add_archive(draft, &manifest->layers[i],
                                 json_string_value(json_array_get(config_diff_ids(config), i)),
                                 problem);
    /* What a killed command left may be filling the disk. The layers to share are locked by now. */
    struct image_pruned pruned;
    struct problem left;
    if (done && !image_prune(&pruned, &left))
        say("%s", left.text);
    return (done && source->fetch_layers(source->context, draft, problem) &&
            unpack_new_layers(source, draft, problem) &&
            draft_save(draft, name, config_text, NULL, problem)) ||
           image_store_explain(&draft->store, problem);
}

bool source_store(const struct image_source *source, struct slice top, const char *tag,
                  struct image_name name, struct problem *problem)
{
    AUTO_FREE struct manifest *manifest = must_calloc(1, sizeof *manifest);
    AUTO_BUF struct buf text = {0};
    if (!manifest_parse(top, tag, manifest, problem))
        return false;
    for (int depth = 0; manifest->is_index; depth++) {
        if (depth == INDEX_DEPTH)
            return problem_set(problem, "its indexes are nested deeper than the limit of %d",
                               INDEX_DEPTH);
        if (!read_checked(source, &manifest->chosen, true, &text, problem) ||
            !manifest_parse(buf_slice(&text), NULL, manifest, problem))
            return false;
    }
    return read_checked(source, &manifest->config, false, &text, problem) &&
           source_store_layers(source, manifest, buf_slice(&text), name, problem);
}
