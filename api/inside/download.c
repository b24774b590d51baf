/* GET /files. The guest's window and the client's pace bound what is in memory. */
#include "api/inside/entry.h"
#include "api/inside/state.h"
#include "base/encoding.h"

#define ZLIB_CONST
#include <zlib.h>

enum { GZIP_WINDOW_BITS = 16 + MAX_WBITS, GZIP_MEMORY_LEVEL = 8 };

/* In the request's arena. */
struct download {
    struct api_request *request;
    struct guest_stream *stream;
    size_t unconsumed;
    bool compresses;
    z_stream gzip;
};

static void release(void *owner)
{
    struct download *download = owner;
    guest_cancel(download->stream);
    if (download->compresses)
        deflateEnd(&download->gzip);
}

static void send_bytes(struct download *download, struct slice bytes, bool last)
{
    struct api_request *r = download->request;
    if (!r->replied) {
        if (download->compresses)
            api_reply_header(r, "Content-Encoding", SLICE("gzip"));
        /* A browser must not run what a sandbox wrote as a page of this origin. */
        api_reply_header(r, "X-Content-Type-Options", SLICE("nosniff"));
        api_reply_header(r, "Vary", SLICE("Accept-Encoding"));
        const char *path = api_query(r, "path"), *slash = strrchr(path, '/');
        AUTO_BUF struct buf disposition = {0};
        buf_add_text(&disposition, "attachment; filename*=UTF-8''");
        percent_encode(&disposition, slice_of(slash ? slash + 1 : path));
        api_reply_header(r, "Content-Disposition", buf_slice(&disposition));
        api_reply_head(r, 200, "application/octet-stream",
                       last && !download->compresses ? 0 : API_STREAMED);
    }
    if (!download->compresses) {
        api_reply_data(r, bytes);
        return;
    }
    z_stream *gzip = &download->gzip;
    gzip->next_in = (const Bytef *)bytes.at;
    gzip->avail_in = (uInt)bytes.len;
    do {
        char block[16 * KIB];
        gzip->next_out = (Bytef *)block;
        gzip->avail_out = sizeof block;
        deflate(gzip, last ? Z_FINISH : Z_NO_FLUSH);
        api_reply_data(r, (struct slice){block, sizeof block - gzip->avail_out});
        gzip->next_out = NULL;
    } while (!gzip->avail_out);
}

static void return_credit(void *owner)
{
    struct download *download = owner;
    if (api_reply_congested(download->request))
        return;
    guest_consumed(download->stream, download->unconsumed);
    download->unconsumed = 0;
}

static void on_data(void *owner, UNUSED enum guest_channel channel, struct slice bytes)
{
    struct download *download = owner;
    download->unconsumed += bytes.len;
    send_bytes(download, bytes, false);
    return_credit(download);
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct download *download = owner;
    download->stream = NULL;
    if (result->error) {
        file_fail(download->request, result);
    } else {
        send_bytes(download, SLICE(""), true);
        api_reply_end(download->request);
    }
    release(download);
}

enum coding { CODING_IDENTITY, CODING_GZIP, CODING_NONE };

/* Every fetch() offers gzip among others, and compressing would slow a download on a fast link. So
 * it is used only where it is all that the client offers, as with the SDKs' `gzip` option. */
static enum coding choose_coding(struct slice offers)
{
    bool gzip = false, others = false, identity = true;
    while (offers.len) {
        struct slice weight = slice_take_item(&offers, ',');
        struct slice name = slice_trim(slice_take_item(&weight, ';'));
        weight = slice_trim(weight);
        bool refused = slice_take_prefix(&weight, SLICE("q=0"));
        while (slice_take_prefix(&weight, SLICE(".")) || slice_take_prefix(&weight, SLICE("0")))
            continue;
        refused = refused && !weight.len;
        if (slice_equal_nocase(name, SLICE("gzip")))
            gzip = !refused;
        else if (!refused)
            others = true;
        else if (slice_equal_nocase(name, SLICE("identity")))
            identity = false;
    }
    if (gzip && (!others || !identity))
        return CODING_GZIP;
    return identity ? CODING_IDENTITY : CODING_NONE;
}

void download_serve(struct api_request *r)
{
    static const struct guest_stream_events stream_events = {.on_data = on_data, .on_end = on_end};
    static const struct api_request_events events = {.on_drain = return_credit, .on_gone = release};
    const char *path = api_query(r, "path");
    enum coding coding = choose_coding(api_header(r, "Accept-Encoding"));
    if (!path) {
        api_fail(r, 400, "the query needs a `path`");
        return;
    }
    if (coding == CODING_NONE) {
        api_fail(r, 406, "no acceptable encoding found, supported: [identity, gzip]");
        return;
    }
    struct download *download = must_have(ARENA_NEW(&r->arena, struct download, 1));
    download->request = r;
    download->compresses = coding == CODING_GZIP &&
                           deflateInit2(&download->gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                                        GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK;
    struct problem problem;
    struct guest_request request = file_request(GUEST_READ, api_query(r, "username"), path);
    request.flags |= GUEST_NO_INPUT;
    download->stream = guest_start(r->sandbox->guest, &request, &stream_events, download, &problem);
    if (download->stream) {
        api_follow(r, &events, download);
    } else {
        api_fail(r, 429, "%s", problem.text);
        release(download);
    }
}
