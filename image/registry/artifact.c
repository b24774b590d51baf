/* An artifact is a manifest with an empty config and one layer, which is the file. */
#include "image/format/limits.h"
#include "image/format/manifest.h"
#include "image/registry/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

static bool push_file(struct registry *registry, const char *path, const char *type,
                      char digest[DIGEST_BYTES], struct problem *problem)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    struct slice empty = SLICE("{}");
    struct descriptor content, config = {.size = empty.len};
    if (file < 0 || !descriptor_of_stream(file, -1, LAYER_BYTES, &content))
        return problem_errno(problem, "cannot read %s", path);
    digest_of(empty, config.digest);
    json_auto_t *manifest = must_have(json_pack(
        "{si ss ss so s[o]}", "schemaVersion", 2, "mediaType", OCI_MANIFEST_TYPE, "artifactType",
        type, "config", descriptor_describe("application/vnd.oci.empty.v1+json", &config), "layers",
        descriptor_describe(type, &content)));
    return registry_upload(registry, &content, file, SLICE(""), problem) &&
           registry_upload(registry, &config, -1, empty, problem) &&
           registry_put_manifest(registry, manifest, digest, problem);
}

bool artifact_push(const char *path, const char *type, const char *destination,
                   const struct registry_options *options, char digest[DIGEST_BYTES],
                   struct problem *problem)
{
    AUTO_REGISTRY struct registry registry = {0};
    return registry_open(&registry, destination, "pull,push", options, problem) &&
           (push_file(&registry, path, type, digest, problem) ||
            problem_prefix(problem, "cannot push to %s", registry.reference.text));
}

static bool find_content(struct registry *registry, const char *type, struct descriptor *content,
                         struct problem *problem)
{
    AUTO_CALL struct call call = {.accept = OCI_MANIFEST_TYPE, .max_bytes = MANIFEST_BYTES};
    call_prepare(&call, registry, "GET", "manifests", registry->reference.version);
    if (!registry_run(registry, &call, 1, NULL, problem))
        return false;
    char found[DIGEST_BYTES];
    digest_of(buf_slice(&call.answer), found);
    if (strcmp(found, registry->reference.version) != 0)
        return problem_set(problem, "the registry sent another manifest, %s", found);
    json_auto_t *manifest = json_loads(buf_text(&call.answer), 0, NULL);
    const char *found_type, *digest;
    json_int_t size;
    if (json_unpack(manifest, "{s[{ss ss sI}!]}", "layers", "mediaType", &found_type, "digest",
                    &digest, "size", &size) != 0 ||
        strcmp(found_type, type) != 0 || !digest_parse(slice_of(digest), content->digest) ||
        (uint64_t)size > LAYER_BYTES)
        return problem_set(problem, "it is not one file of the type %s", type);
    content->size = (uint64_t)size;
    return true;
}

static bool pull_file(struct registry *registry, const char *type, const char *path,
                      struct problem *problem)
{
    struct descriptor content;
    if (!find_content(registry, type, &content, problem))
        return false;
    AUTO_FREE char *folder = must_have(strdup(path));
    AUTO_CLOSE int file = open(dirname(folder), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (file < 0)
        return problem_errno(problem, "cannot write %s", path);
    AUTO_CALL struct call call = {.blob = &content, .file = file};
    call_prepare(&call, registry, "GET", "blobs", content.digest);
    if (!registry_run(registry, &call, 1, NULL, problem))
        return false;
    char unnamed[sizeof "/proc/self/fd/2147483647"];
    snprintf(unnamed, sizeof unnamed, "/proc/self/fd/%d", file);
    return (fsync(file) == 0 && (unlink(path) == 0 || errno == ENOENT) &&
            linkat(AT_FDCWD, unnamed, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0) ||
           problem_errno(problem, "cannot write %s", path);
}

bool artifact_pull(const char *source, const char *type, const char *path,
                   const struct registry_options *options, struct problem *problem)
{
    AUTO_REGISTRY struct registry registry = {0};
    return registry_open(&registry, source, "pull", options, problem) &&
           (pull_file(&registry, type, path, problem) ||
            problem_prefix(problem, "cannot pull %s", registry.reference.text));
}

bool manifest_delete(const char *reference, const struct registry_options *options,
                     struct problem *problem)
{
    AUTO_REGISTRY struct registry registry = {0};
    AUTO_CALL struct call call = {.may_be_missing = true};
    if (!registry_open(&registry, reference, "pull,push,delete", options, problem))
        return false;
    call_prepare(&call, &registry, "DELETE", "manifests", registry.reference.version);
    return registry_run(&registry, &call, 1, NULL, problem) ||
           problem_prefix(problem, "cannot delete %s", registry.reference.text);
}
