#include "image/format/limits.h"
#include "image/format/manifest.h"
#include "image/registry/registry.h"
#include "image/store/draft.h"
#include "image/store/record.h"
#include "image/tree/libarchive.h"
#include "image/tree/pack.h"
#include "image/tree/tar_reader.h"

#include <fcntl.h>
#include <unistd.h>

struct pack_job {
    int layer, archive;
    char diff_id[DIGEST_BYTES];
};

static bool run_pack(void *argument, struct problem *problem)
{
    struct pack_job *job = argument;
    return pack_layer(job->layer, job->archive, job->diff_id, problem);
}

/* Packs a snapshot's layer into a file with no name, and fills in its digests. -1 on failure. */
static int pack(const struct image_store *store, struct layer *layer, struct problem *problem)
{
    AUTO_CLOSE int tree = layer_open(store, layer->name, "", O_RDONLY | O_DIRECTORY);
    int archive = tree < 0 ? -1 : openat(store->root, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (archive < 0) {
        problem_errno(problem, "cannot make a file in %s", store->path);
        return -1;
    }
    struct pack_job *job = shared_memory_new(sizeof *job);
    *job = (struct pack_job){tree, archive};
    bool done = libarchive_load(problem) && id_map_run(&store->map, run_pack, job, problem) &&
                ((lseek(archive, 0, SEEK_SET) == 0 &&
                  descriptor_of_stream(archive, -1, LAYER_BYTES, &layer->archive)) ||
                 problem_errno(problem, "cannot read the packed layer"));
    memcpy(layer->diff_id, job->diff_id, DIGEST_BYTES);
    shared_memory_free(job, sizeof *job);
    if (!done)
        close_descriptor(&archive);
    return archive;
}

bool registry_upload(struct registry *registry, const struct descriptor *blob, int file,
                     struct slice bytes, struct problem *problem)
{
    AUTO_CALL struct call probe = {.may_be_missing = true};
    call_prepare(&probe, registry, "HEAD", "blobs", blob->digest);
    if (!registry_run(registry, &probe, 1, NULL, problem))
        return false;
    if (probe.status != 404)
        return true;
    AUTO_CALL struct call start = {0};
    call_prepare(&start, registry, "POST", "blobs", "uploads/");
    if (!registry_run(registry, &start, 1, NULL, problem))
        return false;
    if (!start.location.len)
        return problem_set(problem, "the registry did not say where to upload");
    AUTO_CALL struct call put = {.method = "PUT",
                                 .content_type = "application/octet-stream",
                                 .body = bytes,
                                 .blob = file >= 0 ? blob : NULL,
                                 .file = file};
    buf_printf(&put.target, "%s%cdigest=%s", buf_text(&start.location),
               slice_has_byte(buf_slice(&start.location), '?') ? '&' : '?', blob->digest);
    return registry_run(registry, &put, 1, NULL, problem);
}

json_t *descriptor_describe(const char *media_type, const struct descriptor *blob)
{
    return must_have(json_pack("{ss ss sI}", "mediaType", media_type, "digest", blob->digest,
                               "size", (json_int_t)blob->size));
}

static bool push_layer(struct registry *registry, const struct image_store *store,
                       struct layer *layer, json_t *described, struct problem *problem)
{
    static const char *const types[] = {
        [COMPRESSION_NONE] = "application/vnd.oci.image.layer.v1.tar",
        [COMPRESSION_GZIP] = "application/vnd.oci.image.layer.v1.tar+gzip",
        [COMPRESSION_ZSTD] = "application/vnd.oci.image.layer.v1.tar+zstd",
    };
    bool packed = *layer->archive.digest;
    AUTO_CLOSE int archive =
        packed ? layer_open(store, layer->name, ".tar", O_RDONLY) : pack(store, layer, problem);
    if (archive < 0)
        return packed ? problem_errno(problem, "cannot open the layer's archive")
                      : image_store_explain(store, problem);
    json_array_append_new(described,
                          descriptor_describe(types[compression_of(archive)], &layer->archive));
    return registry_upload(registry, &layer->archive, archive, SLICE(""), problem);
}

/* Leaves in `text` the config to send: the stored one, unless a layer was packed only now. */
static bool push_layers(struct registry *registry, struct draft *draft, struct slice stored,
                        json_t *described, struct buf *text, struct problem *problem)
{
    const struct registry_options *options = registry->options;
    json_auto_t *config = config_parse(stored, draft->count, problem);
    bool changed = false;
    uint64_t done = 0, total = draft_usage_beneath(draft, draft->count).image_bytes;
    for (size_t i = 0; config && i < draft->count; i++) {
        struct layer *layer = &draft->layers[i];
        if (options->progress)
            options->progress(options->context, "pushing", done, total);
        changed |= !*layer->archive.digest;
        if (!push_layer(registry, &draft->store, layer, described, problem))
            return false;
        json_array_set_new(config_diff_ids(config), i, json_string(layer->diff_id));
        done += layer->bytes;
    }
    if (options->progress)
        options->progress(options->context, "pushing", total, total);
    if (changed)
        document_write(config, text);
    else
        buf_add(text, stored);
    return config != NULL;
}

bool registry_put_manifest(struct registry *registry, json_t *manifest, char digest[DIGEST_BYTES],
                           struct problem *problem)
{
    const char *title = registry->options->title;
    AUTO_BUF struct buf text = {0};
    if (title)
        json_object_set_new(manifest, "annotations",
                            must_have(json_pack("{ss}", "org.opencontainers.image.title", title)));
    document_write(manifest, &text);
    digest_of(buf_slice(&text), digest);
    AUTO_CALL struct call put = {.content_type = OCI_MANIFEST_TYPE, .body = buf_slice(&text)};
    call_prepare(&put, registry, "PUT", "manifests", registry->reference.version);
    return registry_run(registry, &put, 1, NULL, problem);
}

static bool push_image(struct registry *registry, const struct image *image,
                       char digest[DIGEST_BYTES], struct problem *problem)
{
    AUTO_DRAFT struct draft *draft = draft_open(problem);
    json_auto_t *layers = must_have(json_array());
    AUTO_BUF struct buf text = {0};
    if (!draft || !draft_add_image(draft, image, problem) ||
        !push_layers(registry, draft, image->record->config, layers, &text, problem))
        return false;
    struct descriptor config = {.size = text.len};
    digest_of(buf_slice(&text), config.digest);
    if (!registry_upload(registry, &config, -1, buf_slice(&text), problem))
        return false;

    json_auto_t *manifest = must_have(
        json_pack("{si ss so sO}", "schemaVersion", 2, "mediaType", OCI_MANIFEST_TYPE, "config",
                  descriptor_describe("application/vnd.oci.image.config.v1+json", &config),
                  "layers", layers));
    return registry_put_manifest(registry, manifest, digest, problem);
}

bool image_push(struct image_name name, const char *destination,
                const struct registry_options *options, char digest[DIGEST_BYTES],
                struct problem *problem)
{
    AUTO_REGISTRY struct registry registry = {0};
    if (!registry_open(&registry, destination, "pull,push", options, problem))
        return false;
    if (registry.reference.by_digest)
        return problem_set(problem, "push to a tag, not to a digest");
    struct image *image;
    if (image_open(name, &image, problem) != IMAGE_FOUND)
        return false;
    bool done = push_image(&registry, image, digest, problem);
    image_close(image);
    return done || problem_prefix(problem, "cannot push to %s", registry.reference.text);
}
