/* A head that is accepted, written afresh and parsed again must be the same head. */
#include "http/h1/parse.h"
#include "http/h1/write.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_same(const struct http_head *a, const struct http_head *b)
{
    INVARIANT(slice_equal(a->method, b->method) && slice_equal(a->target, b->target));
    INVARIANT(a->status == b->status && a->body == b->body);
    INVARIANT(a->body != BODY_SIZED || a->length == b->length);
    INVARIANT(a->fields.count == b->fields.count);
    for (size_t i = 0; i < a->fields.count; i++)
        INVARIANT(slice_equal(a->fields.at[i].name, b->fields.at[i].name) &&
                  slice_equal(a->fields.at[i].value, b->fields.at[i].value));
}

static void check_written(const struct buf *written, const struct http_head *head,
                          struct arena *arena)
{
    size_t scanned = 0;
    struct slice text = buf_slice(written);
    struct h1_message again;
    struct http_failure failure = head->status ? h1_parse_response(text, false, arena, &again)
                                               : h1_parse_request(text, arena, &again);
    if (failure.fault) { /* Only the writer's own fields can have taken it past a limit. */
        INVARIANT(head->fields.count > HTTP_MAX_FIELDS - 5);
        return;
    }
    INVARIANT(text.len > HTTP_HEAD_BYTES || h1_section_length(text, &scanned) == text.len);
    check_same(head, &again.head);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    size_t scanned = 0, len = h1_section_length(input, &scanned);
    scanned = 0;
    size_t early = h1_section_length(slice_first(input, size / 2), &scanned);
    INVARIANT((early ? early : h1_section_length(input, &scanned)) == len);
    if (!len)
        return 0;

    AUTO_ARENA struct arena arena = {0};
    AUTO_BUF struct buf written = {0};
    struct h1_message message;
    struct http_head *head = &message.head;
    if (!h1_parse_request(slice_first(input, len), &arena, &message).fault) {
        INVARIANT(!h1_check_partial_request(slice_first(input, len - 1), 0).fault);
        if (!head->target.len)
            return 0;
        head->authority = SLICE("a.test");
        h1_write_request(&written, head, NULL);
    } else if (!h1_parse_response(slice_first(input, len), false, &arena, &message).fault) {
        h1_write_response(
            &written, head,
            &(struct h1_framing){head->body == BODY_SIZED || head->body == BODY_OMITTED,
                                 head->length, head->body == BODY_STREAMED});
    } else {
        return 0;
    }
    check_written(&written, head, &arena);
    return 0;
}
