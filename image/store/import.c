/* Images from files. An archive of an image is first unpacked as if it were a layer, which makes it
 * a directory as safely as any layer is made. */
#include "base/file.h"
#include "image/format/limits.h"
#include "image/format/reference.h"
#include "image/store/source.h"
#include "image/transfer.h"
#include "image/tree/tar_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { HEX_NAME_BYTES = 64, BLOB_PATH_BYTES = sizeof "blobs/sha256/" + HEX_NAME_BYTES };

struct layout {
    int directory;
    const json_t *layer_paths; /* Of a `docker save` archive; else NULL. */
};

/* `docker save` links a repeated layer to its first copy, so links are followed, but only inside.
 */
static int open_member(const struct layout *layout, const char *path, struct problem *problem)
{
    struct open_how how = {.flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    int fd;
    do /* A rename anywhere on the machine can interrupt a lookup with ".." in it. */
        fd = (int)syscall(SYS_openat2, layout->directory, path ? path : "", &how, sizeof how);
    while (fd < 0 && errno == EAGAIN);
    struct stat status;
    if (fd < 0) {
        problem_errno(problem, "cannot open its file '%s'", path ? path : "");
    } else if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        problem_set(problem, "its '%s' is not a regular file", path);
        close_descriptor(&fd);
    }
    return fd;
}

static bool read_member(const struct layout *layout, const char *path, size_t max_bytes,
                        struct buf *out, struct problem *problem)
{
    AUTO_CLOSE int fd = open_member(layout, path, problem);
    return fd >= 0 && (fd_read_all(fd, max_bytes, out) ||
                       problem_errno(problem, "cannot read its file '%s'", path));
}

static const char *blob_path(const char *digest, char out[BLOB_PATH_BYTES])
{
    snprintf(out, BLOB_PATH_BYTES, "blobs/sha256/%s", digest_hex(digest));
    return out;
}

static bool read_document(void *layout, const char *digest, bool is_manifest UNUSED,
                          size_t max_bytes, struct buf *out, struct problem *problem)
{
    char path[BLOB_PATH_BYTES];
    return read_member(layout, blob_path(digest, path), max_bytes, out, problem);
}

static bool copy_archive(int from, const struct draft *draft, size_t i, uint64_t max_bytes,
                         struct descriptor *found, struct problem *problem)
{
    AUTO_CLOSE int to =
        layer_open(&draft->store, draft->layers[i].name, ".tar", O_WRONLY | O_CREAT | O_EXCL);
    return (to >= 0 && descriptor_of_stream(from, to, max_bytes, found)) ||
           problem_errno(problem, "cannot copy it to the store");
}

static bool copy_layers(void *context, struct draft *draft, struct problem *problem)
{
    const struct layout *layout = context;
    for (size_t i = 0; i < draft->count; i++) {
        if (!draft->is_new[i])
            continue;
        const struct descriptor *wanted = &draft->layers[i].archive;
        char room[BLOB_PATH_BYTES];
        const char *path = layout->layer_paths
                               ? json_string_value(json_array_get(layout->layer_paths, i))
                               : blob_path(wanted->digest, room);
        AUTO_CLOSE int from = open_member(layout, path, problem);
        struct descriptor found;
        if (from < 0 || !copy_archive(from, draft, i, wanted->size, &found, problem) ||
            !descriptor_check(wanted, &found, problem))
            return problem_prefix(problem, "layer %zu", i + 1);
    }
    return true;
}

static const json_t *choose_saved_image(const json_t *images, const struct reference *name)
{
    if (json_array_size(images) == 1)
        return json_array_get(images, 0);
    for (size_t i = 0; i < json_array_size(images); i++) {
        const json_t *tags = json_object_get(json_array_get(images, i), "RepoTags");
        struct reference tag;
        struct problem ignored;
        for (size_t j = 0; j < json_array_size(tags); j++)
            if (reference_parse(slice_of(json_string_value(json_array_get(tags, j))), &tag,
                                &ignored) &&
                strcmp(tag.text, name->text) == 0)
                return json_array_get(images, i);
    }
    return NULL;
}

/* This format has no digests of its layers' files, but the config's diff_ids cover them. */
static bool import_saved(struct layout *layout, const struct image_source *source,
                         const struct reference *reference, struct image_name name,
                         struct problem *problem)
{
    AUTO_BUF struct buf text = {0};
    if (!read_member(layout, "manifest.json", MANIFEST_BYTES, &text, problem))
        return problem_prefix(problem, "it is neither an OCI layout nor from `docker save` (give a "
                                       "root file system as a tar)");
    json_auto_t *images = json_loads(buf_text(&text), 0, NULL);
    const json_t *image = choose_saved_image(images, reference);
    if (!image)
        return problem_set(problem,
                           "its manifest.json lists %zu images, and none is %s: use the "
                           "name that one was saved with",
                           json_array_size(images), reference_shorten(reference->text));
    layout->layer_paths = json_object_get(image, "Layers");
    AUTO_FREE struct manifest *manifest = must_calloc(1, sizeof *manifest);
    manifest->layer_count = json_array_size(layout->layer_paths);
    if (manifest->layer_count > IMAGE_LAYERS_MAX)
        return problem_set(problem, "the image has %zu layers, and the limit is %d",
                           manifest->layer_count, IMAGE_LAYERS_MAX);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        const char *path = json_string_value(json_array_get(layout->layer_paths, i));
        AUTO_CLOSE int fd = open_member(layout, path, problem);
        if (fd < 0)
            return false;
        if (!descriptor_of_stream(fd, -1, LAYER_BYTES, &manifest->layers[i]))
            return problem_errno(problem, "cannot read its file '%s'", path);
    }
    buf_truncate(&text, 0);
    return read_member(layout, json_string_value(json_object_get(image, "Config")), CONFIG_BYTES,
                       &text, problem) &&
           source_store_layers(source, manifest, buf_slice(&text), name, problem);
}

static bool has_member(int directory, const char *name)
{
    return faccessat(directory, name, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0;
}

static bool import_directory(int directory, const struct reference *reference,
                             struct image_name name, struct problem *problem)
{
    struct layout layout = {directory};
    struct image_source source = {read_document, copy_layers, NULL, &layout};
    /* A newer `docker save` writes both, and its index may list platforms that it left out. */
    if (!has_member(directory, "index.json") || has_member(directory, "manifest.json"))
        return import_saved(&layout, &source, reference, name, problem);
    AUTO_BUF struct buf index = {0};
    return read_member(&layout, "index.json", MANIFEST_BYTES, &index, problem) &&
           source_store(&source, buf_slice(&index), reference->version, name, problem);
}

/* A root file system soon shows a directory that is not named like one in an image's archive. */
static bool holds_image(int archive, bool *is_image, struct problem *problem)
{
    AUTO_TAR_READER struct tar_reader reader = {0};
    if (!tar_reader_open(&reader, archive, problem))
        return false;
    bool has_list = false, has_blobs = false, empty = true;
    for (struct archive_entry *entry; tar_reader_next(&reader, &entry, problem); empty = false) {
        if (!entry) {
            *is_image = has_list && has_blobs;
            return !empty || problem_set(problem, "the archive is empty");
        }
        struct slice rest = slice_of(libarchive.entry_pathname(entry));
        slice_take_prefix(&rest, SLICE("./"));
        struct slice top = slice_take_item(&rest, '/');
        bool is_blob = slice_equal(top, SLICE("blobs")) || top.len >= HEX_NAME_BYTES;
        has_blobs |= is_blob;
        has_list |=
            slice_equal(top, SLICE("index.json")) || slice_equal(top, SLICE("manifest.json"));
        if (rest.len && !is_blob) {
            *is_image = false;
            return true;
        }
    }
    return false;
}

static bool import_root(struct draft *scratch, struct image_name name, struct problem *problem)
{
    const struct layer *copy = &scratch->layers[0];
    AUTO_DRAFT struct draft *draft = draft_open(problem);
    if (!draft || !draft_add_archive(draft, &copy->archive, "", problem))
        return false;
    char from[LAYER_FILE_BYTES], to[LAYER_FILE_BYTES];
    layer_file_name(copy->name, ".tar", from);
    layer_file_name(draft->layers[0].name, ".tar", to);
    if (draft->is_new[0] && renameat(draft->store.layers, from, draft->store.layers, to) != 0)
        return problem_errno(problem, "cannot write to the image store");
    if (draft->is_new[0] && !draft_unpack(draft, 0, false, problem))
        return false;
    json_auto_t *config = config_new();
    if (!config_add_step(config, "yett image import", draft->layers[0].diff_id,
                         &(struct image_config){0}, problem))
        return false;
    AUTO_BUF struct buf text = {0};
    document_write(config, &text);
    return draft_save(draft, name, buf_slice(&text), NULL, problem);
}

static bool import_archive(struct draft *scratch, int file, const struct reference *reference,
                           struct image_name name, struct problem *problem)
{
    struct layer *copy = &scratch->layers[0];
    if (!draft_add_empty(scratch, problem) ||
        !copy_archive(file, scratch, 0, LAYER_BYTES, &copy->archive, problem))
        return false;
    AUTO_CLOSE int archive = layer_open(&scratch->store, copy->name, ".tar", O_RDONLY);
    bool is_image = false;
    if (!holds_image(archive, &is_image, problem))
        return false;
    if (!is_image)
        return import_root(scratch, name, problem);
    if (!draft_unpack(scratch, 0, true, problem))
        return false;
    AUTO_CLOSE int directory = layer_open(&scratch->store, copy->name, "", O_RDONLY | O_DIRECTORY);
    return import_directory(directory, reference, name, problem);
}

bool image_import(const char *path, struct image_name name, struct problem *problem)
{
    struct reference reference;
    if (!reference_parse(slice_of(name.reference), &reference, problem))
        return false;
    if (reference.by_digest)
        return problem_set(problem, "only a pull can name an image by its digest: give a tag");
    AUTO_CLOSE int file = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC)
                                            : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0)
        return problem_errno(problem, "cannot import %s", path);
    AUTO_DRAFT struct draft *scratch = draft_open(problem);
    if (!scratch)
        return false;
    if (S_ISDIR(status.st_mode) ? import_directory(file, &reference, name, problem)
                                : import_archive(scratch, file, &reference, name, problem))
        return true;
    problem_prefix(problem, "cannot import %s", path);
    return image_store_explain(&scratch->store, problem);
}
