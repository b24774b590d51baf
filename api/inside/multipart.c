#include "api/inside/multipart.h"

/* Browsers and Node escape a quote and line ends as in a URL. Other clients use a backslash. */
static void take_quoted(struct slice *rest, struct buf *value)
{
    static const char *const escapes[][2] = {
        {"\\\"", "\""}, {"\\\\", "\\"}, {"%22", "\""}, {"%0D", "\r"}, {"%0A", "\n"}};
    while (rest->len && !slice_take_prefix(rest, SLICE("\""))) {
        size_t i = 0;
        while (i < COUNT_OF(escapes) && !slice_take_prefix(rest, slice_of(escapes[i][0])))
            i++;
        if (i < COUNT_OF(escapes)) {
            buf_add_text(value, escapes[i][1]);
        } else {
            buf_add(value, slice_first(*rest, 1));
            *rest = slice_after(*rest, 1);
        }
    }
}

bool header_parameter(struct slice header, const char *name, struct buf *value)
{
    size_t before = value->len;
    struct slice key;
    slice_take_item(&header, ';');
    while (slice_take_until(&header, '=', &key)) {
        bool quoted = slice_take_prefix(&header, SLICE("\""));
        if (quoted)
            take_quoted(&header, value);
        struct slice plain = slice_take_item(&header, ';');
        if (!quoted)
            buf_add(value, slice_trim(plain));
        if (slice_equal_nocase(slice_trim(key), slice_of(name)))
            return !value->failed;
        buf_truncate(value, before);
    }
    return false;
}

bool multipart_begin(struct multipart *parser, struct slice type)
{
    AUTO_BUF struct buf delimiter = {0};
    parser->state = MULTIPART_AT_START;
    buf_add_text(&delimiter, "\r\n--");
    return header_parameter(type, "boundary", &delimiter) && delimiter.len > strlen("\r\n--") &&
           slice_to_text(buf_slice(&delimiter), parser->delimiter, sizeof parser->delimiter);
}

/* `rest` begins just after a delimiter. */
static enum multipart_step take_head(struct multipart *parser, struct slice *rest,
                                     struct slice *disposition)
{
    if (slice_starts(*rest, SLICE("--")))
        return MULTIPART_END;
    struct slice lines = slice_first(*rest, MULTIPART_HEAD_BYTES);
    size_t len = slice_find(lines, SLICE("\r\n\r\n"));
    if (len == lines.len)
        return len == MULTIPART_HEAD_BYTES ? MULTIPART_INVALID : MULTIPART_NEEDS_MORE;
    lines = slice_first(lines, len);
    if (slice_trim(slice_take_item(&lines, '\n')).len)
        return MULTIPART_INVALID;
    *disposition = (struct slice){0};
    while (lines.len) {
        struct slice line = slice_take_item(&lines, '\n');
        if (slice_equal_nocase(slice_take_item(&line, ':'), SLICE("Content-Disposition")))
            *disposition = slice_trim(line);
    }
    *rest = slice_after(*rest, len + strlen("\r\n\r\n"));
    parser->state = MULTIPART_IN_PART;
    return MULTIPART_HEAD;
}

/* How many bytes are certain to come before the next delimiter. */
static size_t content_length(struct slice rest, struct slice delimiter)
{
    size_t at = slice_find(rest, delimiter);
    return at < rest.len ? at : rest.len - LESSER(rest.len, delimiter.len - 1);
}

enum multipart_step multipart_take(struct multipart *parser, struct slice *rest, size_t most,
                                   struct slice *piece)
{
    struct slice delimiter = slice_of(parser->delimiter);
    if (parser->state == MULTIPART_AT_START) {
        if (rest->len < delimiter.len)
            return MULTIPART_NEEDS_MORE;
        parser->state = slice_take_prefix(rest, slice_after(delimiter, strlen("\r\n")))
                            ? MULTIPART_AT_HEAD
                            : MULTIPART_IN_PREAMBLE;
    }
    if (parser->state == MULTIPART_IN_PREAMBLE) {
        *rest = slice_after(*rest, content_length(*rest, delimiter));
        if (!slice_take_prefix(rest, delimiter))
            return MULTIPART_NEEDS_MORE;
        parser->state = MULTIPART_AT_HEAD;
    }
    if (parser->state == MULTIPART_AT_HEAD)
        return take_head(parser, rest, piece);
    if (slice_take_prefix(rest, delimiter)) {
        parser->state = MULTIPART_AT_HEAD;
        return MULTIPART_PART_END;
    }
    *piece = slice_first(slice_first(*rest, most), content_length(*rest, delimiter));
    *rest = slice_after(*rest, piece->len);
    return piece->len ? MULTIPART_DATA : MULTIPART_NEEDS_MORE;
}
