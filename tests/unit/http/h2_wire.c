#include "h2_wire.h"

enum { FRAME_BYTES = 16 * KIB };

size_t window_granted;
static nghttp2_hd_inflater *inflater;
static struct buf seen;

static void greet(void)
{
    if (inflater)
        nghttp2_hd_inflate_del(inflater);
    assert_int_equal(nghttp2_hd_inflate_new(&inflater), 0);
    send_frame(NGHTTP2_SETTINGS, 0, 0, SLICE(""));
    send_frame(NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, SLICE(""));
    assert_frames("");
    window_granted = 0;
}

void h2_serve(void)
{
    rig_serve(HTTP_2);
    rig_send(SLICE(HTTP2_PREFACE));
    greet();
}

void h2_connect(void)
{
    rig_connect(HTTP_2);
    rig_read();
    assert_true(slice_starts(buf_slice(&rig.wire), SLICE(HTTP2_PREFACE)));
    buf_drop(&rig.wire, strlen(HTTP2_PREFACE));
    greet();
}

void add_frame(struct buf *out, uint8_t type, uint8_t flags, uint32_t id, struct slice payload)
{
    buf_add_u32(out, (uint32_t)payload.len << 8 | type);
    buf_add_byte(out, (char)flags);
    buf_add_u32(out, id);
    buf_add(out, payload);
}

/* RFC 7541 sections 5.1 and 5.2. */
static void add_literal(struct buf *out, struct slice text)
{
    buf_add_byte(out, (char)LESSER(text.len, 127));
    if (text.len >= 127) {
        size_t rest = text.len - 127;
        for (; rest >= 128; rest /= 128)
            buf_add_byte(out, (char)(128 + rest % 128));
        buf_add_byte(out, (char)rest);
    }
    buf_add(out, text);
}

void add_headers(struct buf *out, uint8_t flags, uint32_t id, const char *fields)
{
    AUTO_BUF struct buf block = {0};
    for (struct slice list = slice_of(fields); list.len;) {
        struct slice value = slice_take_item(&list, '|');
        buf_add_byte(&block, 0);
        add_literal(&block, slice_take_item(&value, '='));
        add_literal(&block, value);
    }
    uint8_t type = NGHTTP2_HEADERS;
    struct slice rest = buf_slice(&block);
    for (; rest.len > FRAME_BYTES; rest = slice_after(rest, FRAME_BYTES)) {
        add_frame(out, type, flags, id, slice_first(rest, FRAME_BYTES));
        type = NGHTTP2_CONTINUATION;
        flags = 0;
    }
    add_frame(out, type, flags | NGHTTP2_FLAG_END_HEADERS, id, rest);
}

void send_frame(uint8_t type, uint8_t flags, uint32_t id, struct slice payload)
{
    AUTO_BUF struct buf out = {0};
    add_frame(&out, type, flags, id, payload);
    rig_send(buf_slice(&out));
}

void send_headers(uint8_t flags, uint32_t id, const char *fields)
{
    AUTO_BUF struct buf out = {0};
    add_headers(&out, flags, id, fields);
    rig_send(buf_slice(&out));
}

void send_reset(uint32_t id, uint8_t code)
{
    send_frame(NGHTTP2_RST_STREAM, 0, id, (struct slice){(char[]){0, 0, 0, (char)code}, 4});
}

static void show_block(struct slice block)
{
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv pair;
        ssize_t used = nghttp2_hd_inflate_hd2(inflater, &pair, &flags, (const uint8_t *)block.at,
                                              block.len, 1);
        assert_true(used >= 0);
        block = slice_after(block, (size_t)used);
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            buf_printf(&seen, " %s=%s%s", pair.name, pair.value,
                       pair.flags & NGHTTP2_NV_FLAG_NO_INDEX ? "(never indexed)" : "");
    }
    nghttp2_hd_inflate_end_headers(inflater);
}

static uint32_t take_number(struct slice *rest)
{
    uint32_t number = 0;
    assert_true(slice_take_u32(rest, &number));
    return number;
}

static void show_frame(uint8_t type, uint8_t flags, uint32_t id, struct slice payload)
{
    if (type == NGHTTP2_WINDOW_UPDATE && id)
        window_granted += take_number(&payload);
    if (type == NGHTTP2_WINDOW_UPDATE || type == NGHTTP2_SETTINGS || type == NGHTTP2_PING ||
        (type == NGHTTP2_DATA && !payload.len && !flags))
        return;
    buf_printf(&seen, "[%u ", id);
    if (type == NGHTTP2_HEADERS) {
        buf_add_text(&seen, "HEADERS");
        show_block(payload);
    } else if (type == NGHTTP2_DATA) {
        buf_printf(&seen, "DATA %zu", payload.len);
    } else if (type == NGHTTP2_RST_STREAM) {
        buf_printf(&seen, "RST %u", take_number(&payload));
    } else {
        assert_int_equal(type, NGHTTP2_GOAWAY);
        buf_printf(&seen, "GOAWAY %u", take_number(&payload));
        buf_printf(&seen, " %u", take_number(&payload));
    }
    buf_add_text(&seen, flags & END ? " END]" : "]");
}

const char *frames_seen(void)
{
    rig_read();
    buf_free(&seen);
    struct slice rest = buf_slice(&rig.wire), payload = {0};
    while (rest.len) {
        uint8_t flags = 0;
        uint32_t length_and_type = take_number(&rest);
        assert_true(slice_take_u8(&rest, &flags));
        uint32_t id = take_number(&rest);
        assert_true(slice_take(&rest, length_and_type >> 8, &payload));
        show_frame((uint8_t)length_and_type, flags, id, payload);
    }
    buf_free(&rig.wire);
    return buf_text(&seen);
}
