#include "image/store/store.h"

#include "base/file.h"
#include "base/replace.h"
#include "base/user_directory.h"
#include "image/format/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_DIGITS = LAYER_NAME_BYTES - 1, LAYER_JSON_BYTES = 4 * KIB };

static int open_directory(int parent, const char *name, mode_t mode)
{
    int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC, fd = openat(parent, name, flags);
    if (fd >= 0 || errno != ENOENT || (mkdirat(parent, name, mode) != 0 && errno != EEXIST))
        return fd;
    /* The umask must not narrow it. */
    return fchmodat(parent, name, mode, 0) == 0 ? openat(parent, name, flags) : -1;
}

bool image_store_open(struct image_store *store, struct problem *problem)
{
    *store = (struct image_store){.root = -1, .names = -1, .layers = -1, .index = -1, .locks = -1};
    AUTO_FREE char *data = user_data_directory(problem);
    if (!data || !id_map_choose(&store->map, problem))
        return false;
    id_map_text(&store->map, store->map_text);
    store->path = path_join(data, "images");
    /* Layers hold setuid programs, which no other user of the host may reach. */
    return ((store->root = open_directory(AT_FDCWD, store->path, 0700)) >= 0 &&
            (store->names = open_directory(store->root, "names", 0700)) >= 0 &&
            (store->layers = open_directory(store->root, "layers", 0711)) >= 0 &&
            (store->index = open_directory(store->root, "index", 0700)) >= 0 &&
            (store->locks = openat(store->root, "locks", O_RDWR | O_CREAT | O_CLOEXEC, 0600)) >=
                0) ||
           problem_errno(problem, "cannot open the image store %s", store->path);
}

void image_store_close(struct image_store *store)
{
    if (!store->path)
        return;
    int *descriptors[] = {&store->root, &store->names, &store->layers, &store->index,
                          &store->locks};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        close_descriptor(descriptors[i]);
    free(store->path);
    store->path = NULL;
}

bool image_store_write(int directory, const char *name, struct slice bytes, struct problem *problem)
{
    struct replacement file;
    bool done = replacement_open(&file, directory, 0600) && fd_write_all(file.fd, bytes) &&
                fsync(file.fd) == 0 && replacement_commit(&file, name);
    replacement_close(&file);
    return done || problem_errno(problem, "cannot write to the image store");
}

bool image_store_explain(const struct image_store *store, struct problem *problem)
{
    /* By its text, since the error may have come from another process. */
    struct problem cause = *problem;
    if (slice_ends(slice_of(cause.text), slice_of(strerror(ENOSPC))) ||
        slice_ends(slice_of(cause.text), slice_of(strerror(EDQUOT))))
        problem_set(problem, "%s; make room for %s with `yett image rm`, or set XDG_DATA_HOME",
                    cause.text, store->path);
    return false;
}

bool layer_name_valid(struct slice name)
{
    uint64_t number;
    return name.len == NAME_DIGITS && slice_hex_to_u64(name, &number);
}

void layer_file_name(const char *name, const char *suffix, char out[LAYER_FILE_BYTES])
{
    snprintf(out, LAYER_FILE_BYTES, "%s%s", name, suffix);
}

int layer_open(const struct image_store *store, const char *name, const char *suffix, int flags)
{
    char file[LAYER_FILE_BYTES];
    layer_file_name(name, suffix, file);
    return openat(store->layers, file, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
}

bool layer_lock(const struct image_store *store, const char *name, enum layer_lock kind)
{
    static const short types[] = {
        [LAYER_USE] = F_RDLCK, [LAYER_REMOVE] = F_WRLCK, [LAYER_UNLOCK] = F_UNLCK};
    uint64_t offset;
    INVARIANT(slice_hex_to_u64(slice_of(name), &offset));
    struct flock lock = {.l_type = types[kind], .l_start = (off_t)offset, .l_len = 1};
    int command = kind == LAYER_USE ? F_OFD_SETLKW : F_OFD_SETLK;
    return TEMP_FAILURE_RETRY(fcntl(store->locks, command, &lock)) == 0;
}

bool layer_create(const struct image_store *store, struct layer *layer, struct problem *problem)
{
    bool made;
    do {
        uint64_t number;
        random_fill(&number, sizeof number);
        snprintf(layer->name, sizeof layer->name, "%010" PRIx64, number >> (64 - 4 * NAME_DIGITS));
        made = layer_lock(store, layer->name, LAYER_USE) &&
               mkdirat(store->layers, layer->name, 0700) == 0;
    } while (!made && errno == EEXIST);
    return (made && fchmodat(store->layers, layer->name, 0755, 0) == 0 &&
            fchownat(store->layers, layer->name, store->map.users.root, store->map.groups.root,
                     0) == 0) ||
           problem_errno(problem, "cannot write to the image store");
}

bool layer_save(const struct image_store *store, const struct layer *layer, struct problem *problem)
{
    json_auto_t *facts = must_have(json_pack(
        "{si ss ss sI ss sI sI}", "version", STORE_VERSION, "ids", store->map_text, "digest",
        layer->archive.digest, "size", (json_int_t)layer->archive.size, "diff_id", layer->diff_id,
        "bytes", (json_int_t)layer->bytes, "entries", (json_int_t)layer->entries));
    AUTO_BUF struct buf text = {0};
    document_write(facts, &text);
    char file[LAYER_FILE_BYTES];
    layer_file_name(layer->name, ".json", file);
    return image_store_write(store->layers, file, buf_slice(&text), problem);
}

bool layer_load(const struct image_store *store, const char *name, struct layer *layer,
                struct problem *problem)
{
    AUTO_CLOSE int fd = layer_open(store, name, ".json", O_RDONLY);
    AUTO_BUF struct buf text = {0};
    json_auto_t *facts = fd >= 0 && fd_read_all(fd, LAYER_JSON_BYTES, &text)
                             ? json_loads(buf_text(&text), 0, NULL)
                             : NULL;
    int version;
    const char *digest, *diff_id;
    json_int_t size, bytes, entries;
    if (json_unpack(facts, "{si ss sI ss sI sI}", "version", &version, "digest", &digest, "size",
                    &size, "diff_id", &diff_id, "bytes", &bytes, "entries", &entries) != 0 ||
        version != STORE_VERSION)
        return problem_set(problem, "cannot read %s/layers/%s.json: store the image again",
                           store->path, name);
    *layer = (struct layer){
        .archive.size = (uint64_t)size, .bytes = (uint64_t)bytes, .entries = (uint64_t)entries};
    snprintf(layer->name, sizeof layer->name, "%s", name);
    snprintf(layer->archive.digest, DIGEST_BYTES, "%s", digest);
    snprintf(layer->diff_id, DIGEST_BYTES, "%s", diff_id);
    return true;
}

static bool remove_file(const struct image_store *store, const char *name, const char *suffix)
{
    char file[LAYER_FILE_BYTES];
    layer_file_name(name, suffix, file);
    return unlinkat(store->layers, file, 0) == 0 || errno == ENOENT;
}

bool layer_remove(const struct image_store *store, const char *name, struct problem *problem)
{
    bool done = remove_file(store, name, ".json") && remove_file(store, name, ".tar")
                    ? id_map_remove_tree(&store->map, store->layers, name, problem)
                    : problem_errno(problem, "cannot remove %s", name);
    return done || problem_prefix(problem, "in %s/layers", store->path);
}

bool layer_find(const struct image_store *store, const char *key, struct layer *layer)
{
    char name[LAYER_NAME_BYTES + 1] = "";
    struct problem ignored;
    return readlinkat(store->index, key, name, sizeof name - 1) > 0 &&
           layer_name_valid(slice_of(name)) && layer_lock(store, name, LAYER_USE) &&
           layer_load(store, name, layer, &ignored);
}
