#include "sandbox/git/store.h"

#include "base/problem.h"
#include "sandbox/git/index.h"

void git_store_read_format(struct git_store *store)
{
    AUTO_JSON json_t *config = git_config_load(store->host, "config");
    struct slice format = slice_of(git_map_get(config, "extensions.objectformat"));
    store->id_bytes = slice_equal(format, SLICE("sha256")) ? GIT_SHA256_BYTES : GIT_SHA1_BYTES;
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value)
        store->partial_clone |= git_config_matches(key, "remote", "promisor", NULL) ||
                                strcmp(key, "extensions.partialclone") == 0;
}

void git_store_close(struct git_store *store)
{
    close_descriptor(&store->host);
    close_descriptor(&store->private);
    close_descriptor(&store->base);
}

bool git_store_report(const struct git_store *store, enum git_outcome outcome, const char *format,
                      ...)
{
    store->carry->outcome = GREATER(store->carry->outcome, outcome);
    if (store->carry->pass != GIT_PASS_FINAL)
        return false;
    AUTO_BUF struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    say("%s: %s", store->path, buf_text(&text));
    return false;
}
