#include "api/templates/uploads.h"

#include "api/templates/catalog.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "base/file.h"
#include "guest/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/stat.h>
#include <unistd.h>

struct upload {
    struct api_request *request;
    int folder, file;
    uint64_t left_bytes;
    struct timer silence;
    struct buf draft; /* Its name until it is whole. */
};

bool upload_check_hash(const char *hash, struct problem *problem)
{
    size_t len = strlen(hash);
    return (len && len <= UPLOAD_HASH_BYTES && strspn(hash, "0123456789abcdef") == len) ||
           problem_set(problem, "the hash of the files must be up to %d hex digits in lower case",
                       UPLOAD_HASH_BYTES);
}

static int open_folder(const struct api *api, const struct api_key *key)
{
    AUTO_FREE char *all = path_join(api->directory, "uploads");
    AUTO_FREE char *own = path_join(all, key->owner);
    struct problem ignored;
    return directory_make(own, 0700, &ignored) ? open(own, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
}

int upload_open(const struct api *api, const struct api_key *key, const char *hash)
{
    AUTO_CLOSE int folder = open_folder(api, key);
    int file = openat(folder, hash, O_RDONLY | O_CLOEXEC);
    if (file >= 0)
        futimens(file, NULL);
    return file;
}

/* Removes those that have been unused for so long, and says whether `bytes` more fit. */
static bool make_room(int folder, int64_t unused_s, uint64_t bytes)
{
    AUTO_BUF struct buf names = {0};
    if (!guest_directory_names(folder, ".", &names))
        return false;
    size_t count = 0;
    const char *name;
    for (struct slice rest = buf_slice(&names); (name = guest_list_take(&rest));) {
        struct stat status;
        if (fstatat(folder, name, &status, 0) != 0 ||
            (clock_wall_ms() / 1000 - status.st_mtime > unused_s && unlinkat(folder, name, 0) == 0))
            continue;
        count++;
        bytes += (uint64_t)status.st_size;
    }
    return count < UPLOADS_MOST && bytes <= (uint64_t)UPLOADS_GIB * KIB * MIB;
}

static void sign(const struct api *api, const struct api_key *key, const char *hash,
                 int64_t expires_s, struct buf *out)
{
    char text[API_NAME_BYTES + UPLOAD_HASH_BYTES + sizeof "//-9223372036854775807"];
    unsigned char mac[SHA256_BYTES];
    snprintf(text, sizeof text, "%s/%s/%" PRId64, key->owner, hash, expires_s);
    must_have(HMAC(EVP_sha256(), api->catalog->upload_secret, SHA256_BYTES,
                   (const unsigned char *)text, strlen(text), mac, NULL));
    hex_encode(out, (struct slice){(const char *)mac, sizeof mac});
}

void upload_give_link(struct api_request *r, const char *node)
{
    const char *hash = r->parameters[1];
    struct problem problem;
    if (!upload_check_hash(hash, &problem)) {
        api_fail(r, 400, "%s", problem.text);
        return;
    }
    AUTO_CLOSE int present = upload_open(r->api, r->key, hash);
    AUTO_BUF struct buf url = {0};
    int64_t expires_s = clock_wall_ms() / 1000 + UPLOAD_LINK_S;
    bool tls = r->api->spec->listen.cert ||
               slice_equal(api_header(r, "X-Forwarded-Proto"), SLICE("https"));
    buf_printf(&url,
               "%s://%.*s%.*s?owner=%s&expires=%" PRId64 "&signature=", tls ? "https" : "http",
               SLICE_ARG(r->head->authority), SLICE_ARG(r->path), r->key->owner, expires_s);
    sign(r->api, r->key, hash, expires_s, &url);
    if (node)
        buf_printf(&url, "&node=%s", node);
    api_reply_json(r, 201, json_pack("{sb ss}", "present", present >= 0, "url", buf_text(&url)));
}

/* Sets the request's key. */
static bool check_link(struct api_request *r)
{
    const char *owner = api_query(r, "owner"), *hash = r->parameters[1];
    struct slice given = slice_of(api_query(r, "signature"));
    AUTO_BUF struct buf expected = {0};
    struct problem ignored;
    int64_t expires_s = 0;
    if (!api_query_number(r, "expires", 0, INT64_MAX, &expires_s))
        return false;
    r->key = owner ? api_keys_find_owner(r->api->keys, owner) : NULL;
    if (r->key && upload_check_hash(hash, &ignored))
        sign(r->api, r->key, hash, expires_s, &expected);
    return (given.len && given.len == expected.len &&
            CRYPTO_memcmp(given.at, buf_slice(&expected).at, given.len) == 0 &&
            expires_s >= clock_wall_ms() / 1000) ||
           api_fail(r, 401, "the upload link is not valid, or has expired; ask for another");
}

static void free_upload(void *owner)
{
    struct upload *upload = owner;
    if (upload->file >= 0)
        unlinkat(upload->folder, buf_text(&upload->draft), 0);
    close_descriptor(&upload->file);
    close_descriptor(&upload->folder);
    timer_stop(&upload->silence);
    buf_free(&upload->draft);
    free(upload);
}

static void fail_to_store(struct upload *upload)
{
    api_fail(upload->request, 507, "cannot store the upload: %s", strerror(errno));
    free_upload(upload);
}

static void on_silence(void *owner)
{
    struct upload *upload = owner;
    api_fail(upload->request, 408, "the upload stopped before its end");
    free_upload(upload);
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct upload *upload = owner;
    struct slice wanted = slice_first(bytes, upload->left_bytes);
    upload->left_bytes -= wanted.len;
    timer_start(&upload->silence, API_BODY_MS);
    if (!fd_write_all(upload->file, wanted))
        fail_to_store(upload);
    return bytes.len;
}

static void on_end(void *owner)
{
    struct upload *upload = owner;
    struct api_request *r = upload->request;
    if (upload->left_bytes) {
        on_silence(upload);
    } else if (fsync(upload->file) != 0 || renameat(upload->folder, buf_text(&upload->draft),
                                                    upload->folder, r->parameters[1]) != 0) {
        fail_to_store(upload);
    } else {
        api_reply(r, 200, NULL, SLICE(""));
        free_upload(upload);
    }
}

void upload_receive(struct api_request *r)
{
    static const struct api_request_events events = {on_data, on_end, .on_gone = free_upload};
    if (!check_link(r))
        return;
    uint64_t bytes = r->head->length;
    if (r->head->body != BODY_SIZED) {
        api_fail(r, 411, "an upload needs a Content-Length");
        return;
    }
    struct upload *upload = must_calloc(1, sizeof *upload);
    *upload = (struct upload){r, open_folder(r->api, r->key), -1, bytes};
    timer_init(&upload->silence, r->api->loop, on_silence, upload);
    if (upload->folder >= 0 &&
        (bytes > INT64_MAX || (!make_room(upload->folder, UPLOAD_KEPT_S, bytes) &&
                               !make_room(upload->folder, UPLOAD_NEEDED_S, bytes)))) {
        api_fail(r, 413, "a key can upload %d GiB in %d archives for its builds in %d hours",
                 UPLOADS_GIB, UPLOADS_MOST, UPLOAD_NEEDED_S / 3600);
        free_upload(upload);
        return;
    }
    buf_add_text(&upload->draft, "draft-");
    api_random_hex(&upload->draft, 8);
    upload->file = openat(upload->folder, buf_text(&upload->draft),
                          O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    /* At its full size, it counts against the quota while it arrives. */
    if (upload->file < 0 || ftruncate(upload->file, (off_t)bytes) != 0) {
        fail_to_store(upload);
        return;
    }
    timer_start(&upload->silence, API_BODY_MS);
    api_follow(r, &events, upload);
}
