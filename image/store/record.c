#include "image/store/record.h"

#include "base/clock.h"
#include "base/file.h"
#include "image/format/limits.h"
#include "image/format/manifest.h"
#include "image/format/reference.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { RECORD_BYTES = 3 * CONFIG_BYTES };

bool record_key_of(struct image_name name, struct record_key *key, struct problem *problem)
{
    struct reference reference;
    if (!reference_parse(slice_of(name.reference), &reference, problem))
        return false;
    snprintf(key->name, sizeof key->name, "%s", reference.text);
    struct hasher hasher;
    char digest[DIGEST_BYTES];
    hasher_start(&hasher);
    hasher_add(&hasher, (struct slice){key->name, strlen(key->name) + (name.owner != NULL)});
    hasher_add(&hasher, slice_of(name.owner));
    hasher_finish(&hasher, digest);
    snprintf(key->file, sizeof key->file, "%s", digest_hex(digest));
    return true;
}

static const char *keep(struct image *image, const char *text)
{
    return text ? must_have((char *)arena_copy(&image->arena, slice_of(text)).at) : NULL;
}

static bool read_layers(const json_t *list, struct image *image)
{
    size_t count = json_array_size(list);
    const char **names = must_have(ARENA_NEW(&image->arena, const char *, count + 1));
    for (size_t i = 0; i < count; i++) {
        names[i] = keep(image, json_string_value(json_array_get(list, count - 1 - i)));
        if (!layer_name_valid(slice_of(names[i])))
            return false;
    }
    image->layers = names;
    image->layer_count = count;
    return count > 0 && count <= IMAGE_LAYERS_MAX;
}

static bool parse(struct slice text, struct image *image)
{
    struct slice line;
    json_auto_t *head =
        slice_take_until(&text, '\n', &line) ? json_loadb(line.at, line.len, 0, NULL) : NULL;
    const char *name, *id, *note, *ids;
    json_t *layers;
    json_int_t stored_ms, bytes, user = UINT32_MAX, group = UINT32_MAX;
    int version;
    struct problem ignored;
    if (json_unpack(head, "{si ss ss ss ss sI sI so s?[II]}", "version", &version, "name", &name,
                    "id", &id, "note", &note, "ids", &ids, "stored_ms", &stored_ms, "bytes", &bytes,
                    "layers", &layers, "single_id", &user, &group) != 0 ||
        version != STORE_VERSION)
        return false;
    image->name = keep(image, name);
    image->owner = keep(image, json_string_value(json_object_get(head, "owner")));
    image->id = keep(image, id);
    image->note = keep(image, note);
    image->stored_ms = stored_ms;
    image->bytes = (uint64_t)bytes;
    image->record = must_have(ARENA_NEW(&image->arena, struct image_record, 1));
    *image->record = (struct image_record){arena_copy(&image->arena, text), keep(image, ids),
                                           (uint32_t)user, (uint32_t)group};
    return image->record->config.at && read_layers(layers, image) &&
           config_read_settings(json_object_get(head, "settings"), &image->arena, &image->config,
                                &ignored);
}

struct image *image_record_read(const struct image_store *store, int fd, const char *file,
                                struct problem *problem)
{
    struct image *image = must_calloc(1, sizeof *image);
    image->lock = -1;
    image->map = store->map;
    image->layer_directory =
        must_have((char *)arena_printf(&image->arena, "%s/layers", store->path).at);
    AUTO_BUF struct buf text = {0};
    if (fd < 0 || !fd_read_all(fd, RECORD_BYTES, &text))
        problem_errno(problem, "cannot read %s/names/%s", store->path, file);
    else if (!parse(buf_slice(&text), image))
        problem_set(problem, "%s/names/%s is damaged, or from a newer yett: upgrade, or remove it",
                    store->path, file);
    else
        return image;
    image_close(image);
    return NULL;
}

void image_close(struct image *image)
{
    if (!image)
        return;
    close_descriptor(&image->lock);
    arena_free(&image->arena);
    free(image);
}

bool image_record_write(const struct image_store *store, struct image_name name,
                        const struct layer *layers, size_t layer_count, struct slice config,
                        const char *note, struct problem *problem)
{
    struct record_key key;
    if (!record_key_of(name, &key, problem))
        return false;
    json_auto_t *names = must_have(json_array());
    uint64_t bytes = 0;
    for (size_t i = 0; i < layer_count; i++) {
        json_array_append_new(names, must_have(json_string(layers[i].name)));
        bytes += layers[i].bytes;
    }
    char id[DIGEST_BYTES];
    digest_of(config, id);
    json_auto_t *document = json_loadb(config.at, config.len, 0, NULL);
    const struct id_map *map = &store->map;
    json_auto_t *single_id =
        map->kind == ID_MAP_SINGLE
            ? json_pack("[II]", (json_int_t)map->users.root, (json_int_t)map->groups.root)
            : NULL;
    json_auto_t *head = json_pack(
        "{si ss ss* ss ss ss sI sI sO sO* sO*}", "version", STORE_VERSION, "name", key.name,
        "owner", name.owner, "id", id, "note", note ? note : "", "ids", store->map_text,
        "stored_ms", (json_int_t)clock_wall_ms(), "bytes", (json_int_t)bytes, "layers", names,
        "single_id", single_id, "settings", json_object_get(document, "config"));
    if (!head || (name.owner && !json_object_get(head, "owner")))
        return problem_set(problem, "an image's owner and note must be UTF-8");
    AUTO_BUF struct buf text = {0};
    document_write(head, &text);
    buf_add_byte(&text, '\n');
    buf_add(&text, config);
    if (text.failed || text.len > RECORD_BYTES)
        return problem_set(problem, "the image's config and note are too large");
    return image_store_write(store->names, key.file, buf_slice(&text), problem) &&
           (fsync(store->names) == 0 || problem_errno(problem, "cannot write to the image store"));
}

static int is_record(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

bool image_record_read_all(const struct image_store *store, void (*visit)(void *, struct image *),
                           void *context, struct problem *problem)
{
    struct dirent **entries;
    int count = scandirat(store->names, ".", &entries, is_record, NULL);
    if (count < 0)
        return problem_errno(problem, "cannot read %s/names", store->path);
    bool done = true;
    for (int i = 0; i < count; i++) {
        AUTO_CLOSE int fd = openat(store->names, entries[i]->d_name, O_RDONLY | O_CLOEXEC);
        if (done && (fd >= 0 || errno != ENOENT)) {
            struct image *image = image_record_read(store, fd, entries[i]->d_name, problem);
            done = image != NULL;
            if (image)
                visit(context, image);
        }
        free(entries[i]);
    }
    free(entries);
    return done;
}
