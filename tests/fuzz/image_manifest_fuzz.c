/* Whatever a registry sends, what is accepted is within the limits and names blobs by safe digests.
 */
#include "image/format/limits.h"
#include "image/format/manifest.h"
#include "image/registry/challenge.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const struct descriptor *blob, uint64_t max_bytes)
{
    INVARIANT(blob->size <= max_bytes && strlen(blob->digest) == DIGEST_BYTES - 1);
    INVARIANT(!strpbrk(blob->digest, "/.?"));
}

static void try_manifest(struct slice text, const char *tag)
{
    static struct manifest manifest;
    struct problem problem;
    if (!manifest_parse(text, tag, &manifest, &problem))
        return;
    if (manifest.is_index)
        check(&manifest.chosen, MANIFEST_BYTES);
    else
        check(&manifest.config, CONFIG_BYTES);
    for (size_t i = 0; i < manifest.layer_count; i++)
        check(&manifest.layers[i], LAYER_BYTES);
}

/* A config that was accepted can be the base of a snapshot. */
static void try_config(struct slice text)
{
    struct problem problem;
    json_auto_t *config = config_parse(text, 1, &problem);
    if (!config)
        return;
    char diff_id[DIGEST_BYTES];
    digest_of(text, diff_id);
    INVARIANT(config_add_step(config, "step", diff_id, &(struct image_config){"user"}, &problem));
    AUTO_BUF struct buf written = {0};
    document_write(config, &written);
    json_auto_t *again = config_parse(buf_slice(&written), 2, &problem);
    INVARIANT(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size};
    try_manifest(text, NULL);
    try_manifest(text, "1");
    try_config(text);
    challenge_read(text, &(struct challenge){0});
    return 0;
}
