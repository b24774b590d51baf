#include "api/sandboxes/keys.h"

#include "base/encoding.h"
#include "base/file.h"

#include <unistd.h>

enum { OWN_KEY_BYTES = 20, OWNER_HASH_BYTES = 8 };

void api_random_hex(struct buf *out, size_t bytes)
{
    char random[64];
    INVARIANT(bytes <= sizeof random);
    random_fill(random, bytes);
    hex_encode(out, (struct slice){random, bytes});
    explicit_bzero(random, bytes);
}

/* Some SDKs refuse a key of any other form. */
static bool make_own_key(const char *path, struct problem *problem)
{
    AUTO_BUF struct buf key = {.sensitive = true};
    buf_add_text(&key, "e2b_");
    api_random_hex(&key, OWN_KEY_BYTES);
    buf_add_byte(&key, '\n');
    return file_write(path, buf_slice(&key), 0600, FILE_KEEP_EXISTING, problem);
}

static bool add_key(struct api_keys *keys, const struct api_key_spec *spec, struct buf *copy,
                    struct problem *problem)
{
    AUTO_BUF struct buf text = {.sensitive = true};
    const char *source = spec->file ? spec->file : spec->env;
    if (spec->file && !file_read(spec->file, API_KEY_MOST_BYTES, &text, problem))
        return false;
    struct slice secret = slice_trim(spec->file ? buf_slice(&text) : slice_of(getenv(spec->env)));
    if (secret.len < API_KEY_LEAST_BYTES)
        return problem_set(problem,
                           "the API key in %s%s is missing or has fewer than %d characters; make "
                           "one with: echo e2b_$(openssl rand -hex 20)",
                           spec->file ? "" : "$", source, API_KEY_LEAST_BYTES);
    if (api_keys_find(keys, secret))
        return problem_set(problem, "the API key in %s is listed twice; keep one", source);
    if (copy)
        buf_add(copy, secret);

    struct api_key *key = &keys->all[keys->count++];
    *key = (struct api_key){.policy = spec->policy,
                            .quota = spec->sandboxes,
                            .template_quota =
                                spec->templates ? spec->templates : API_DEFAULT_TEMPLATES};
    digest_sha256(secret, key->hash);
    AUTO_BUF struct buf owner = {0};
    hex_encode(&owner, (struct slice){key->hash, OWNER_HASH_BYTES});
    snprintf(key->owner, sizeof key->owner, "%s", spec->name ? spec->name : buf_text(&owner));
    return table_add(&keys->by_hash, &key->entry, (struct slice){key->hash, sizeof key->hash}) ||
           problem_set(problem, "out of memory");
}

bool api_keys_load(struct api_keys *keys, const struct api_spec *spec, const char *directory,
                   struct buf *own, struct problem *problem)
{
    *keys = (struct api_keys){must_calloc(spec->key_count + 1, sizeof *keys->all)};
    for (size_t i = 0; i < spec->key_count; i++)
        if (!add_key(keys, &spec->keys[i], NULL, problem))
            return false;
    if (spec->key_count)
        return true;
    AUTO_FREE char *path = path_join(directory, "key");
    return (access(path, F_OK) == 0 || make_own_key(path, problem)) &&
           add_key(keys, &(struct api_key_spec){"default", path, .policy = ""}, own, problem);
}

struct api_key *api_keys_find(const struct api_keys *keys, struct slice key)
{
    char hash[SHA256_BYTES];
    digest_sha256(key, hash);
    struct table_entry *entry = table_find(&keys->by_hash, (struct slice){hash, sizeof hash});
    return entry ? CONTAINER_OF(entry, struct api_key, entry) : NULL;
}

struct api_key *api_keys_find_owner(const struct api_keys *keys, const char *owner)
{
    for (size_t i = 0; i < keys->count; i++)
        if (strcmp(keys->all[i].owner, owner) == 0)
            return &keys->all[i];
    return NULL;
}

void api_keys_free(struct api_keys *keys)
{
    table_free(&keys->by_hash);
    free(keys->all);
}
