#include "proxy/filter/llm/route.h"

#include "base/encoding.h"
#include "policy/node.h"
#include "proxy/filter/request.h"

/* The lists in this file are in lower case. */

static bool ends_with_any(struct slice path, const char *const *endings)
{
    for (; *endings; endings++)
        if (slice_ends(path, slice_of(*endings)))
            return true;
    return false;
}

static bool has_any_segment(struct slice path, const char *const *names)
{
    while (path.len) {
        struct slice segment = slice_take_item(&path, '/');
        for (const char *const *name = names; *name; name++)
            if (slice_equal(segment, slice_of(*name)))
                return true;
    }
    return false;
}

static bool is_free(struct slice path)
{
    return ends_with_any(path, NAMES("/count_tokens", ":counttokens", "/responses/input_tokens",
                                     "/count-tokens", "/count-tokens:rawpredict", ":computetokens",
                                     "/tokenize", "/detokenize", "/tokenize-text", "/api/show",
                                     "/moderations", "/cancel", ":cancel")) ||
           has_any_segment(path, NAMES("files", "uploads"));
}

static bool is_unseen(struct slice path)
{
    return has_any_segment(path, NAMES("batches", "threads", "fine_tuning", "evals", "realtime",
                                       "videos", "sessions", "cachedcontents", "async-invoke",
                                       "model-invocation-job", "batchpredictionjobs", "tuningjobs",
                                       "embed-jobs")) ||
           ends_with_any(path, NAMES(":batchgeneratecontent", ":asyncbatchembedcontent",
                                     ":predictlongrunning", "/tunedmodels", "/batch/jobs",
                                     "/invoke-with-bidirectional-stream"));
}

/* Google's servers take a call's method from a header or the query, and its body from the query. */
static bool is_plain_read(const struct http_head *request, struct slice path)
{
    return !request_has_body(request) && !slice_equal(request->method, SLICE("POST")) &&
           !ends_with_any(path, NAMES("generatecontent", "embedcontent", "embedcontents",
                                      ":predict", ":predictlongrunning"));
}

bool llm_masks_reply(const struct http_head *request, const struct url *url)
{
    bool masks = http_field_count(&request->fields, SLICE("x-goog-fieldmask")) > 0;
    AUTO_BUF struct buf query = {0};
    percent_decode(&query, slice_after(url->query, 1));
    for (struct slice rest = buf_slice(&query); rest.len;) {
        struct slice name = slice_take_item(&rest, '&');
        slice_take_prefix(&name, SLICE("$"));
        masks |= slice_starts_nocase(name, SLICE("fields="));
    }
    return masks || query.failed;
}

enum llm_route llm_route(const struct http_head *request, const struct url *url,
                         struct arena *arena)
{
    struct slice path = request_loose_path(arena, url->path);
    /* An origin could ignore the upgrade on any other request, and run it as a call. */
    if (request->upgrade.len)
        return is_plain_read(request, path) && ends_with_any(path, NAMES("/responses", "/realtime"))
                   ? ROUTE_SOCKET
                   : ROUTE_UNSEEN;
    /* Only a path that every origin reads the same way can be known to be free. */
    bool free = slice_equal_nocase(path, url->path) && is_free(path);
    if (is_plain_read(request, path)) {
        bool reads_back = has_any_segment(path, NAMES("responses", "completions", "interactions",
                                                      "deferred-completion")) ||
                          is_unseen(path);
        return free || reads_back ? ROUTE_FREE : ROUTE_READ;
    }
    if (is_unseen(path))
        return free && ends_with_any(path, NAMES("cancel")) ? ROUTE_FREE : ROUTE_UNSEEN;
    if (slice_ends(path, SLICE("/completions")))
        return ROUTE_CHAT;
    if (ends_with_any(path,
                      NAMES("/responses", "/responses/compact", "/messages", "/complete",
                            "/interactions", ":generatecontent", ":streamgeneratecontent",
                            ":rawpredict", ":streamrawpredict", "/converse", "/converse-stream",
                            "/v1/chat", "/v2/chat", "/api/chat", "/api/generate")))
        return ROUTE_CALL;
    if (ends_with_any(
            path, NAMES("embeddings", "/embed", "/rerank", ":embedcontent", ":batchembedcontents")))
        return ROUTE_INPUT_ONLY;
    return free ? ROUTE_FREE : ROUTE_UNKNOWN;
}

static struct slice unescape(struct slice text, struct arena *arena)
{
    if (!slice_has_byte(text, '%'))
        return text;
    AUTO_BUF struct buf decoded = {0};
    percent_decode(&decoded, text);
    arena->failed |= decoded.failed;
    return arena_copy(arena, buf_slice(&decoded));
}

struct slice llm_query_model(struct slice query, struct arena *arena)
{
    struct slice model = {0};
    size_t count = 0;
    for (struct slice rest = slice_after(query, 1); rest.len;) {
        struct slice value = slice_take_item(&rest, '&');
        if (slice_equal_nocase(unescape(slice_take_item(&value, '='), arena), SLICE("model"))) {
            model = unescape(value, arena);
            count++;
        }
    }
    return count == 1 ? model : SLICE("");
}

struct slice llm_path_model(struct slice path, struct arena *arena)
{
    struct slice loose = request_loose_path(arena, path);
    struct slice decoded = unescape(path, arena);
    /* Names keep their case unless origins could disagree on the path. */
    struct slice rest = slice_equal_nocase(loose, decoded) ? decoded : loose;
    while (rest.len) {
        struct slice segment = slice_take_item(&rest, '/');
        if (slice_equal_nocase(segment, SLICE("models")) ||
            slice_equal_nocase(segment, SLICE("tunedmodels"))) {
            const char *colon = rest.len ? memrchr(rest.at, ':', rest.len) : NULL;
            return colon ? slice_first(rest, (size_t)(colon - rest.at)) : rest;
        }
        /* An ARN has slashes of its own, so it runs up to the name of the operation. */
        if (slice_equal_nocase(segment, SLICE("model")) && slice_starts(rest, SLICE("arn:"))) {
            const char *slash = memrchr(rest.at, '/', rest.len);
            return slash ? slice_first(rest, (size_t)(slash - rest.at)) : rest;
        }
        if (slice_equal_nocase(segment, SLICE("deployments")) ||
            slice_equal_nocase(segment, SLICE("engines")) ||
            slice_equal_nocase(segment, SLICE("model")))
            return slice_take_item(&rest, '/');
    }
    return SLICE("");
}
