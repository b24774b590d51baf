#include "gateway/telemetry/otlp.h"

#include "version.h"

#include <endian.h>

enum wire_type { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2 };

/* Field numbers, each named for its message. */
enum { ANY_STRING = 1, ANY_INT = 3, ANY_DOUBLE = 4 };
enum { PAIR_KEY = 1, PAIR_VALUE = 2 };
enum {
    SPAN_TRACE_ID = 1,
    SPAN_ID = 2,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START = 7,
    SPAN_END = 8,
    SPAN_ATTRIBUTES = 9,
    SPAN_STATUS = 15,
};
enum { STATUS_CODE = 3, STATUS_CODE_ERROR = 2 };
enum { SCOPE_NAME = 1, SCOPE_VERSION = 2 };
enum { SCOPE_SPANS_SCOPE = 1, SCOPE_SPANS_SPANS = 2 };
enum { RESOURCE_ATTRIBUTES = 1 };
enum { RESOURCE_SPANS_RESOURCE = 1, RESOURCE_SPANS_SCOPE_SPANS = 2 };
enum { REQUEST_RESOURCE_SPANS = 1 };
enum { RESPONSE_PARTIAL_SUCCESS = 1, PARTIAL_SUCCESS_REJECTED = 1 };

static void add_varint(struct buf *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        buf_add_byte(out, (char)(value | 0x80));
    buf_add_byte(out, (char)value);
}

static void add_number(struct buf *out, unsigned field, uint64_t value)
{
    add_varint(out, field << 3 | WIRE_VARINT);
    add_varint(out, value);
}

static void add_fixed64(struct buf *out, unsigned field, uint64_t value)
{
    value = htole64(value);
    add_varint(out, field << 3 | WIRE_FIXED64);
    buf_add(out, (struct slice){(char *)&value, sizeof value});
}

static void add_bytes(struct buf *out, unsigned field, struct slice bytes)
{
    add_varint(out, field << 3 | WIRE_BYTES);
    add_varint(out, bytes.len);
    buf_add(out, bytes);
}

/* Frees the message. */
static void add_message(struct buf *out, unsigned field, struct buf *message)
{
    add_bytes(out, field, buf_slice(message));
    out->failed |= message->failed;
    buf_free(message);
}

static void add_pair(struct buf *out, unsigned field, struct slice key, struct buf *value)
{
    struct buf pair = {0};
    add_bytes(&pair, PAIR_KEY, key);
    add_message(&pair, PAIR_VALUE, value);
    add_message(out, field, &pair);
}

void span_add_text(struct span *span, const char *key, struct slice value)
{
    if (!value.len)
        return;
    struct buf any = {0};
    add_bytes(&any, ANY_STRING, value);
    add_pair(&span->attributes, SPAN_ATTRIBUTES, slice_of(key), &any);
}

void span_add_number(struct span *span, const char *key, int64_t value)
{
    struct buf any = {0};
    add_number(&any, ANY_INT, (uint64_t)value);
    add_pair(&span->attributes, SPAN_ATTRIBUTES, slice_of(key), &any);
}

void span_add_real(struct span *span, const char *key, double value)
{
    struct buf any = {0};
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    add_fixed64(&any, ANY_DOUBLE, bits);
    add_pair(&span->attributes, SPAN_ATTRIBUTES, slice_of(key), &any);
}

static void add_span_id(struct buf *out, unsigned field, uint64_t id)
{
    id = htobe64(id);
    add_bytes(out, field, (struct slice){(char *)&id, SPAN_ID_BYTES});
}

void span_finish(struct span *span, struct buf *spans)
{
    struct buf *message = &span->attributes; /* Fields may come in any order. */
    add_bytes(message, SPAN_TRACE_ID, (struct slice){span->trace_id, sizeof span->trace_id});
    add_span_id(message, SPAN_ID, span->id);
    if (span->parent_id)
        add_span_id(message, SPAN_PARENT_ID, span->parent_id);
    add_message(message, SPAN_NAME, &span->name);
    add_number(message, SPAN_KIND, span->kind);
    add_fixed64(message, SPAN_START, (uint64_t)span->start_us * 1000);
    add_fixed64(message, SPAN_END, (uint64_t)span->end_us * 1000);
    if (span->failed) {
        struct buf status = {0};
        add_number(&status, STATUS_CODE, STATUS_CODE_ERROR);
        add_message(message, SPAN_STATUS, &status);
    }
    add_message(spans, SCOPE_SPANS_SPANS, message);
}

void otlp_add_resource_text(struct buf *resource, struct slice key, struct slice value)
{
    struct buf any = {0};
    add_bytes(&any, ANY_STRING, value);
    add_pair(resource, RESOURCE_ATTRIBUTES, key, &any);
}

void otlp_write_request(struct slice resource, struct slice spans, struct buf *out)
{
    struct buf scope = {0}, scope_spans = {0}, resource_spans = {0};
    add_bytes(&scope, SCOPE_NAME, SLICE("yett"));
    add_bytes(&scope, SCOPE_VERSION, SLICE(YETT_VERSION));
    add_message(&scope_spans, SCOPE_SPANS_SCOPE, &scope);
    buf_add(&scope_spans, spans);
    add_bytes(&resource_spans, RESOURCE_SPANS_RESOURCE, resource);
    add_message(&resource_spans, RESOURCE_SPANS_SCOPE_SPANS, &scope_spans);
    add_message(out, REQUEST_RESOURCE_SPANS, &resource_spans);
}

static bool take_varint(struct slice *rest, uint64_t *value)
{
    *value = 0;
    uint8_t byte;
    for (unsigned shift = 0; shift < 64 && slice_take_u8(rest, &byte); shift += 7) {
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Finds a field that is a number or has a length. The response has no other kinds. */
static bool find_field(struct slice message, unsigned field, uint64_t *number, struct slice *bytes)
{
    for (uint64_t tag; take_varint(&message, &tag) && take_varint(&message, number);) {
        *bytes = (struct slice){0};
        if ((tag & 7) != WIRE_VARINT &&
            ((tag & 7) != WIRE_BYTES || !slice_take(&message, *number, bytes)))
            return false;
        if (tag >> 3 == field)
            return true;
    }
    return false;
}

uint64_t otlp_rejected_spans(struct slice response)
{
    uint64_t number;
    struct slice partial, bytes;
    return find_field(response, RESPONSE_PARTIAL_SUCCESS, &number, &partial) &&
                   find_field(partial, PARTIAL_SUCCESS_REJECTED, &number, &bytes) && !bytes.len
               ? number
               : 0;
}
