/* POST /files: one file as the body, or several as a form, either perhaps under gzip.
 *
 * Bytes pass from the request to `packed` (under gzip only), to `plain`, and to the guest, one file
 * at a time. Each step waits while the next is full, so memory stays flat. */
#include "api/inside/entry.h"
#include "api/inside/multipart.h"
#include "api/inside/state.h"

#define ZLIB_CONST
#include <zlib.h>

enum {
    UPLOAD_BUFFER_BYTES = 64 * KIB,
    UPLOAD_ANSWER_BYTES = 16 * MIB,
    METADATA_KEY_BYTES = 246,
    METADATA_BYTES = 4096,
};

enum upload_state {
    UPLOAD_BETWEEN, /* No file is open: before a part, or in one that is no file. */
    UPLOAD_WRITING,
    UPLOAD_CLOSING,  /* The guest has all of the file, and is yet to answer. */
    UPLOAD_COMPLETE, /* Every file is written. What is left of the body is dropped. */
};

/* In the request's arena. */
struct upload {
    struct api_request *request;
    const char *path, *user;
    enum upload_state state;
    struct guest_stream *stream;
    bool is_form, body_ended;
    enum { GZIP_NONE, GZIP_INSIDE, GZIP_BETWEEN_MEMBERS } gzip_state;
    z_stream gzip;
    struct multipart form;
    struct buf packed, plain, metadata, entry, answer;
};

static void advance(void *owner);

static void release(void *owner)
{
    struct upload *upload = owner;
    guest_cancel(upload->stream);
    upload->stream = NULL;
    if (upload->gzip_state != GZIP_NONE)
        inflateEnd(&upload->gzip);
    buf_free(&upload->packed);
    buf_free(&upload->plain);
    buf_free(&upload->metadata);
    buf_free(&upload->entry);
    buf_free(&upload->answer);
}

static bool refuse(struct upload *upload, unsigned status, const char *why)
{
    api_fail(upload->request, status, "%s", why);
    release(upload);
    return false;
}

static void on_entry(void *owner, UNUSED enum guest_channel channel, struct slice bytes)
{
    /* No credit is returned, so the window bounds it. */
    buf_add(&((struct upload *)owner)->entry, bytes);
}

static void on_written(void *owner, const struct guest_result *result)
{
    struct upload *upload = owner;
    struct slice bytes = buf_slice(&upload->entry);
    struct guest_record entry;
    upload->stream = NULL;
    if (result->error) {
        file_fail(upload->request, result);
        release(upload);
    } else if (upload->state != UPLOAD_CLOSING ||
               guest_record_take(&bytes, &entry) != GUEST_PARSED) {
        refuse(upload, 500, "the sandbox did not confirm that it wrote the file");
    } else {
        buf_add_byte(&upload->answer, upload->answer.len ? ',' : '[');
        entry_describe_upload(&upload->answer, &entry);
        buf_free(&upload->entry);
        upload->state = upload->is_form ? UPLOAD_BETWEEN : UPLOAD_COMPLETE;
        advance(upload);
    }
}

static bool open_file(struct upload *upload, const char *path)
{
    static const struct guest_stream_events events = {
        .on_data = on_entry, .on_room = advance, .on_end = on_written};
    struct problem problem;
    struct guest_request request = file_request(GUEST_WRITE, upload->user, path);
    request.attributes = buf_slice(&upload->metadata);
    upload->state = UPLOAD_WRITING;
    upload->stream =
        guest_start(upload->request->sandbox->guest, &request, &events, upload, &problem);
    return upload->stream || refuse(upload, 429, problem.text);
}

static void close_file(struct upload *upload)
{
    guest_write_eof(upload->stream);
    upload->state = UPLOAD_CLOSING;
}

static bool begin_part(struct upload *upload, struct slice disposition)
{
    AUTO_BUF struct buf name = {0};
    AUTO_BUF struct buf path = {0};
    if (!header_parameter(disposition, "name", &name) || strcmp(buf_text(&name), "file") != 0)
        return true;
    if (upload->answer.len > UPLOAD_ANSWER_BYTES)
        return refuse(upload, 413, "the form has too many files; send the rest in another");
    if (upload->path)
        return upload->answer.len
                   ? refuse(upload, 400, "you cannot upload multiple files to the same path")
                   : open_file(upload, upload->path);
    if (!header_parameter(disposition, "filename", &path) || !path.len ||
        slice_has_byte(buf_slice(&path), '\0'))
        return refuse(upload, 400,
                      "a file needs a `path` in the query, or a `filename` in the form");
    return open_file(upload, buf_text(&path));
}

/* These three return whether they got further. They may end the request. */
static bool unpack(struct upload *upload)
{
    z_stream *gzip = &upload->gzip;
    if (upload->gzip_state == GZIP_NONE || upload->plain.len >= UPLOAD_BUFFER_BYTES ||
        (upload->gzip_state == GZIP_BETWEEN_MEMBERS && !upload->packed.len))
        return false;
    gzip->next_in = (const Bytef *)buf_slice(&upload->packed).at;
    gzip->avail_in = (uInt)upload->packed.len;
    gzip->next_out = must_have(buf_reserve(&upload->plain, UPLOAD_BUFFER_BYTES));
    gzip->avail_out = UPLOAD_BUFFER_BYTES;
    int outcome = inflate(gzip, Z_NO_FLUSH);
    if (outcome == Z_BUF_ERROR)
        return false;
    if (outcome != Z_OK && outcome != Z_STREAM_END)
        return refuse(upload, 400, "the body is not gzip, which Content-Encoding says that it is");
    buf_drop(&upload->packed, upload->packed.len - gzip->avail_in);
    buf_commit(&upload->plain, UPLOAD_BUFFER_BYTES - gzip->avail_out);
    upload->gzip_state = outcome == Z_OK ? GZIP_INSIDE : GZIP_BETWEEN_MEMBERS;
    if (outcome == Z_STREAM_END)
        inflateReset(gzip);
    return true;
}

static bool pass_form(struct upload *upload, size_t room, bool has_all)
{
    struct slice rest = buf_slice(&upload->plain), piece;
    enum multipart_step step = multipart_take(&upload->form, &rest, room, &piece);
    size_t taken = upload->plain.len - rest.len;
    if (step == MULTIPART_INVALID || (step == MULTIPART_NEEDS_MORE && has_all))
        return refuse(upload, 400, "the body is not a whole multipart/form-data form");
    if (step == MULTIPART_HEAD && !begin_part(upload, piece))
        return false;
    if (step == MULTIPART_DATA && upload->stream)
        guest_write(upload->stream, piece);
    if (step == MULTIPART_PART_END && upload->stream)
        close_file(upload);
    if (step == MULTIPART_END)
        upload->state = UPLOAD_COMPLETE;
    buf_drop(&upload->plain, taken);
    return step != MULTIPART_NEEDS_MORE || taken;
}

static bool pass_on(struct upload *upload)
{
    size_t room = upload->stream ? guest_room(upload->stream) : UPLOAD_BUFFER_BYTES;
    bool has_all =
        upload->body_ended && !upload->packed.len && upload->plain.len < UPLOAD_BUFFER_BYTES;
    if (has_all && upload->gzip_state == GZIP_INSIDE)
        return refuse(upload, 400, "the body ends before its gzip stream does");
    if (!room)
        return false;
    if (upload->state != UPLOAD_COMPLETE && upload->is_form)
        return pass_form(upload, room, has_all);
    struct slice piece = slice_first(buf_slice(&upload->plain), room);
    if (upload->stream)
        guest_write(upload->stream, piece);
    buf_drop(&upload->plain, piece.len);
    if (has_all && !upload->plain.len && upload->stream)
        close_file(upload);
    return piece.len > 0;
}

static void advance(void *owner)
{
    struct upload *upload = owner;
    struct api_request *r = upload->request;
    while (r->stream && (unpack(upload) || (r->stream && pass_on(upload))))
        continue;
    if (!r->stream)
        return;
    if (upload->state != UPLOAD_COMPLETE || !upload->body_ended) {
        api_resume_body(r);
    } else if (!upload->answer.len) {
        refuse(upload, 400, "the form has no part named `file`");
    } else {
        buf_add_byte(&upload->answer, ']');
        api_reply(r, 200, "application/json", slice_of(buf_text(&upload->answer)));
        release(upload);
    }
}

static size_t on_body(void *owner, struct slice bytes)
{
    struct upload *upload = owner;
    struct buf *into = upload->gzip_state == GZIP_NONE ? &upload->plain : &upload->packed;
    if (into->len >= UPLOAD_BUFFER_BYTES)
        return 0;
    buf_add(into, bytes);
    if (into->failed)
        refuse(upload, 503, "the service is out of memory");
    else
        advance(upload);
    return bytes.len;
}

static void on_body_end(void *owner)
{
    ((struct upload *)owner)->body_ended = true;
    advance(owner);
}

static bool is_printable(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.at[i] < ' ' || text.at[i] > '~')
            return false;
    return true;
}

static bool read_metadata(struct upload *upload)
{
    const struct http_fields *fields = &upload->request->head->fields;
    size_t total = 0;
    for (const struct field *field = fields->at; field < fields->at + fields->count; field++) {
        if (!slice_starts_nocase(field->name, SLICE("X-Metadata-")) ||
            http_field_find(fields, field->name) != field)
            continue;
        struct slice key = slice_after(field->name, strlen("X-Metadata-"));
        total += strlen(METADATA_PREFIX) + key.len + field->value.len;
        if (!key.len || key.len > METADATA_KEY_BYTES || total > METADATA_BYTES ||
            !is_printable(field->value))
            return refuse(upload, 400,
                          "metadata must be printable ASCII, with keys of 1 to 246 bytes and at "
                          "most 4096 bytes in all");
        for (size_t i = 0; i < key.len; i++)
            buf_add_byte(&upload->metadata, ascii_lower(key.at[i]));
        buf_printf(&upload->metadata, "=%.*s", SLICE_ARG(field->value));
        buf_add_byte(&upload->metadata, '\0');
    }
    return !upload->metadata.failed || refuse(upload, 503, "the service is out of memory");
}

static bool read_format(struct upload *upload)
{
    struct slice coding = api_header(upload->request, "Content-Encoding");
    struct slice type = api_header(upload->request, "Content-Type");
    if (slice_equal_nocase(coding, SLICE("gzip"))) {
        if (inflateInit2(&upload->gzip, 16 + MAX_WBITS) != Z_OK)
            return refuse(upload, 503, "the service is out of memory");
        upload->gzip_state = GZIP_INSIDE;
    } else if (coding.len && !slice_equal_nocase(coding, SLICE("identity"))) {
        return refuse(upload, 400, "Content-Encoding must be gzip or identity");
    }
    upload->is_form = slice_starts_nocase(type, SLICE("multipart/form-data"));
    if (upload->is_form)
        return multipart_begin(&upload->form, type) ||
               refuse(upload, 400, "Content-Type needs a boundary of 1 to 70 bytes");
    if (!slice_starts_nocase(type, SLICE("application/octet-stream")))
        return refuse(upload, 400,
                      "Content-Type must be multipart/form-data or application/octet-stream");
    return upload->path ? open_file(upload, upload->path)
                        : refuse(upload, 400, "the query needs a `path`");
}

void upload_serve(struct api_request *r)
{
    static const struct api_request_events events = {on_body, on_body_end, .on_gone = release};
    struct upload *upload = must_have(ARENA_NEW(&r->arena, struct upload, 1));
    const char *path = api_query(r, "path");
    *upload = (struct upload){r, path && path[0] ? path : NULL, api_query(r, "username")};
    if (read_metadata(upload) && read_format(upload))
        api_follow(r, &events, upload);
}
