#include "image/format/limits.h"
#include "image/registry/registry.h"
#include "image/store/source.h"

#include <fcntl.h>

struct pull {
    struct registry *registry;
    bool fetch_stored_layers;
};

static bool read_document(void *context, const char *version, bool is_manifest, size_t max_bytes,
                          struct buf *out, struct problem *problem)
{
    struct pull *pull = context;
    AUTO_CALL struct call call = {.accept = is_manifest ? ACCEPTED_MANIFEST_TYPES : NULL,
                                  .max_bytes = max_bytes};
    call_prepare(&call, pull->registry, "GET", is_manifest ? "manifests" : "blobs", version);
    if (!registry_run(pull->registry, &call, 1, NULL, problem))
        return call.fault == FAULT_BODY_TOO_LARGE &&
               problem_set(problem, "the %s is larger than the limit of %zu MiB",
                           is_manifest ? "manifest" : "config", max_bytes / MIB);
    buf_add(out, buf_slice(&call.answer));
    return !out->failed || problem_set(problem, "out of memory");
}

static bool fetch_layers(void *context, struct draft *draft, struct problem *problem)
{
    struct pull *pull = context;
    AUTO_FREE struct call *calls = must_calloc(draft->count, sizeof *calls);
    size_t count = 0;
    bool done = true;
    for (size_t i = 0; done && i < draft->count; i++) {
        const struct layer *layer = &draft->layers[i];
        if (!draft->is_new[i] && !pull->fetch_stored_layers)
            continue;
        struct call *call = &calls[count++];
        call_prepare(call, pull->registry, "GET", "blobs", layer->archive.digest);
        call->blob = &layer->archive;
        call->file = -1;
        if (draft->is_new[i]) {
            call->file =
                layer_open(&draft->store, layer->name, ".tar", O_WRONLY | O_CREAT | O_EXCL);
            done = call->file >= 0 || problem_errno(problem, "cannot write to the image store");
        }
    }
    done = done && registry_run(pull->registry, calls, count, "downloading", problem);
    for (size_t i = 0; i < count; i++) {
        close_descriptor(&calls[i].file);
        call_free(&calls[i]);
    }
    return done;
}

static void pass_progress(void *context, const char *stage, uint64_t done, uint64_t total)
{
    const struct registry_options *options = ((struct pull *)context)->registry->options;
    if (options->progress)
        options->progress(options->context, stage, done, total);
}

static bool pull_from(struct registry *registry, struct image_name name, struct problem *problem)
{
    const struct reference *reference = &registry->reference;
    struct pull pull = {registry, name.owner && !registry->options->shares_layers};
    AUTO_BUF struct buf top = {0};
    if (!read_document(&pull, reference->version, true, MANIFEST_BYTES, &top, problem))
        return false;
    struct descriptor wanted = {0}, found = {0};
    digest_of(buf_slice(&top), found.digest);
    if (digest_parse(slice_of(reference->version), wanted.digest) &&
        !descriptor_check(&wanted, &found, problem))
        return false;
    struct image_source source = {read_document, fetch_layers, pass_progress, &pull};
    return source_store(&source, buf_slice(&top), NULL, name, problem);
}

bool image_pull(const char *source, struct image_name name, const struct registry_options *options,
                struct problem *problem)
{
    AUTO_REGISTRY struct registry registry = {0};
    name.reference = name.reference ? name.reference : source;
    return registry_open(&registry, source, "pull", options, problem) &&
           (pull_from(&registry, name, problem) ||
            problem_prefix(problem, "cannot pull %s", registry.reference.text));
}
