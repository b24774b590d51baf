#include "image/format/manifest.h"

#include "base/clock.h"
#include "base/json.h"
#include "image/format/limits.h"

#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#elif defined(__riscv)
#define ARCHITECTURE "riscv64"
#else
#error "Add this architecture's OCI name."
#endif

static json_t *load_object(struct slice text, size_t max_bytes, const char *what,
                           struct problem *problem)
{
    if (text.len > max_bytes) {
        problem_set(problem, "the %s is larger than the limit of %zu MiB", what, max_bytes / MIB);
        return NULL;
    }
    json_error_t error;
    json_t *root = json_loadb(text.len ? text.at : "", text.len, JSON_REJECT_DUPLICATES, &error);
    if (json_is_object(root))
        return root;
    problem_set(problem, "the %s is not a JSON object%s%s", what, root ? "" : ": ",
                root ? "" : error.text);
    json_decref(root);
    return NULL;
}

static bool read_descriptor(const json_t *entry, const char *what, uint64_t max_bytes,
                            struct descriptor *out, struct problem *problem)
{
    const json_t *size = json_object_get(entry, "size");
    if (!digest_parse(slice_of(json_text(entry, "digest")), out->digest) ||
        !json_is_integer(size) || json_integer_value(size) < 0)
        return problem_set(problem, "the %s is listed without a sha256 digest and a size", what);
    out->size = (uint64_t)json_integer_value(size);
    bool large = max_bytes >> 30 > 0;
    return out->size <= max_bytes ||
           problem_set(problem, "the %s is larger than the limit of %u %s", what,
                       (unsigned)(max_bytes >> (large ? 30 : 20)), large ? "GiB" : "MiB");
}

/* 0 if it cannot run here. A variant such as amd64/v3 needs more than the baseline processor. */
static int platform_rank(const json_t *platform)
{
    if (!platform)
        return 1;
    const char *variant = json_text(platform, "variant");
    if (strcmp(json_text(platform, "os"), "linux") != 0 ||
        strcmp(json_text(platform, "architecture"), ARCHITECTURE) != 0)
        return 0;
    return !*variant || !strcmp(variant, "v1") || !strcmp(variant, "v8") ? 3 : 2;
}

static const char *entry_name(const json_t *entry)
{
    return json_text(json_object_get(entry, "annotations"), "org.opencontainers.image.ref.name");
}

static bool has_several_names(const json_t *entries)
{
    for (size_t i = 1; i < json_array_size(entries); i++)
        if (strcmp(entry_name(json_array_get(entries, i)),
                   entry_name(json_array_get(entries, 0))) != 0)
            return true;
    return false;
}

static bool read_index(const json_t *entries, const char *tag, struct manifest *out,
                       struct problem *problem)
{
    bool by_name = tag && has_several_names(entries);
    AUTO_BUF struct buf offered = {0};
    const json_t *best = NULL;
    int best_rank = 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const json_t *platform = json_object_get(entry, "platform");
        const char *name = entry_name(entry), *colon = strrchr(name, ':');
        bool wanted = !by_name || strcmp(colon ? colon + 1 : name, tag) == 0;
        int rank = wanted ? platform_rank(platform) : 0;
        if (rank > best_rank) {
            best = entry;
            best_rank = rank;
        }
        if (by_name)
            buf_printf(&offered, " %s", name);
        else
            buf_printf(&offered, " %s/%s", json_text(platform, "os"),
                       json_text(platform, "architecture"));
    }
    out->is_index = true;
    if (best)
        return read_descriptor(best, "manifest", MANIFEST_BYTES, &out->chosen, problem);
    if (by_name)
        return problem_set(problem, "it holds several images: give the name one of these tags:%s",
                           buf_text(&offered));
    return problem_set(problem, "there is no image for linux/" ARCHITECTURE "; it has:%s",
                       offered.len ? buf_text(&offered) : " none");
}

static bool is_layer_type(struct slice type)
{
    return (slice_starts(type, SLICE("application/vnd.oci.image.layer.")) ||
            slice_starts(type, SLICE("application/vnd.docker.image.rootfs."))) &&
           !slice_ends(type, SLICE("+encrypted"));
}

/* A layer's own `urls` are never followed: it comes from the registry, or not at all. */
static bool read_layers(const json_t *layers, struct manifest *out, struct problem *problem)
{
    if (json_array_size(layers) > IMAGE_LAYERS_MAX)
        return problem_set(problem, "the image has %zu layers, and the limit is %d",
                           json_array_size(layers), IMAGE_LAYERS_MAX);
    uint64_t total = 0;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        if (!is_layer_type(slice_of(json_text(layer, "mediaType"))))
            return problem_set(problem, "this is not an image that can run: a layer's type is '%s'",
                               json_text(layer, "mediaType"));
        if (!read_descriptor(layer, "layer", LAYER_BYTES, &out->layers[i], problem))
            return false;
        total += out->layers[out->layer_count++].size;
    }
    return total <= IMAGE_BYTES ||
           problem_set(problem, "the image is larger than the limit of %d GiB", IMAGE_GIB);
}

bool manifest_parse(struct slice text, const char *tag, struct manifest *out,
                    struct problem *problem)
{
    json_auto_t *root = load_object(text, MANIFEST_BYTES, "manifest", problem);
    if (!root)
        return false;
    out->is_index = false;
    out->layer_count = 0;
    if (json_integer_value(json_object_get(root, "schemaVersion")) != 2)
        return problem_set(problem, "the manifest's schemaVersion is not 2: convert the image "
                                    "with `skopeo copy --format oci`");
    const json_t *entries = json_object_get(root, "manifests");
    const json_t *config = json_object_get(root, "config");
    /* Two readers could take one digest for two images (CVE-2021-41190). */
    if (entries && (config || json_object_get(root, "layers")))
        return problem_set(problem, "the manifest is both an index and an image");
    if (entries)
        return read_index(entries, tag, out, problem);
    return read_descriptor(config, "config", CONFIG_BYTES, &out->config, problem) &&
           read_layers(json_object_get(root, "layers"), out, problem);
}

json_t *config_diff_ids(const json_t *config)
{
    return json_object_get(json_object_get(config, "rootfs"), "diff_ids");
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static bool read_text(const json_t *value, struct arena *arena, const char **out)
{
    *out = must_have((char *)arena_copy(arena, slice_of(json_string_value(value))).at);
    return is_absent(value) || json_is_string(value);
}

static bool read_list(const json_t *value, struct arena *arena, const char *const **out)
{
    const char **list = must_have(ARENA_NEW(arena, const char *, json_array_size(value) + 1));
    *out = list;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!read_text(json_array_get(value, i), arena, &list[i]))
            return false;
    return is_absent(value) || json_is_array(value);
}

bool config_read_settings(const json_t *settings, struct arena *arena, struct image_config *out,
                          struct problem *problem)
{
    return (read_text(json_object_get(settings, "User"), arena, &out->user) &&
            read_text(json_object_get(settings, "WorkingDir"), arena, &out->workdir) &&
            read_list(json_object_get(settings, "Env"), arena, &out->env) &&
            read_list(json_object_get(settings, "Entrypoint"), arena, &out->entrypoint) &&
            read_list(json_object_get(settings, "Cmd"), arena, &out->cmd)) ||
           problem_set(problem, "the config's User and WorkingDir must be strings, and its Env, "
                                "Entrypoint and Cmd lists of strings");
}

static bool check_config(const json_t *config, size_t layer_count, struct problem *problem)
{
    if (!platform_rank(config))
        return problem_set(problem, "the image is for %s/%s, and this is linux/" ARCHITECTURE,
                           json_text(config, "os"), json_text(config, "architecture"));
    const json_t *diff_ids = config_diff_ids(config);
    if (json_array_size(diff_ids) != layer_count)
        return problem_set(problem, "the config lists %zu layers, and the manifest %zu",
                           json_array_size(diff_ids), layer_count);
    if (!layer_count)
        return problem_set(problem, "the image has no layers, so it has nothing to run");
    char digest[DIGEST_BYTES];
    for (size_t i = 0; i < layer_count; i++)
        if (!digest_parse(slice_of(json_string_value(json_array_get(diff_ids, i))), digest))
            return problem_set(problem, "the config's diff_ids are not sha256 digests");
    AUTO_ARENA struct arena arena = {0};
    struct image_config settings;
    return config_read_settings(json_object_get(config, "config"), &arena, &settings, problem);
}

json_t *config_parse(struct slice text, size_t layer_count, struct problem *problem)
{
    json_auto_t *config = load_object(text, CONFIG_BYTES, "config", problem);
    return config && check_config(config, layer_count, problem) ? json_incref(config) : NULL;
}

json_t *config_new(void)
{
    return must_have(json_pack("{ss ss s{} s{ss s[]} s[]}", "architecture", ARCHITECTURE, "os",
                               "linux", "config", "rootfs", "type", "layers", "diff_ids",
                               "history"));
}

static bool set_text(json_t *settings, const char *key, const char *text)
{
    return !text || json_object_set_new(settings, key, json_string(text)) == 0;
}

static bool set_list(json_t *settings, const char *key, const char *const *list)
{
    if (list && json_object_set_new(settings, key, json_array()) != 0)
        return false;
    for (; list && *list; list++)
        if (json_array_append_new(json_object_get(settings, key), json_string(*list)) != 0)
            return false;
    return true;
}

bool config_add_step(json_t *config, const char *step, const char *diff_id,
                     const struct image_config *changes, struct problem *problem)
{
    char now[RFC3339_BYTES + 1] = "";
    rfc3339_format(clock_wall_ms(), now);
    /* A history must cover every layer, so an image that has none gets none. */
    json_array_append_new(
        json_object_get(config, "history"),
        json_pack("{ss ss sb}", "created", now, "created_by", step, "empty_layer", !diff_id));
    if (diff_id)
        json_array_append_new(config_diff_ids(config), json_string(diff_id));
    if (!json_is_object(json_object_get(config, "config")))
        json_object_set_new(config, "config", json_object());
    json_t *settings = json_object_get(config, "config");
    return (set_text(config, "created", now) && set_text(settings, "User", changes->user) &&
            set_text(settings, "WorkingDir", changes->workdir) &&
            set_list(settings, "Env", changes->env) &&
            set_list(settings, "Entrypoint", changes->entrypoint) &&
            set_list(settings, "Cmd", changes->cmd)) ||
           problem_set(problem, "an image's user, directory, variables and command must be UTF-8");
}

void config_drop_layer(json_t *config)
{
    json_t *history = json_object_get(config, "history"), *diff_ids = config_diff_ids(config);
    json_array_remove(diff_ids, json_array_size(diff_ids) - 1);
    for (size_t i = json_array_size(history); i-- > 0;) {
        if (!json_is_true(json_object_get(json_array_get(history, i), "empty_layer"))) {
            json_array_remove(history, i);
            return;
        }
    }
}

void document_write(const json_t *document, struct buf *out)
{
    AUTO_FREE char *text = must_have(json_dumps(document, JSON_COMPACT));
    buf_add_text(out, text);
    must_have(out->failed ? NULL : out);
}
