/* OTLP traces in protobuf's wire format. Field numbers are from opentelemetry/proto/trace/v1,
 * common/v1 and collector/trace/v1. Everything appends to a buf, which the caller checks once. */
#pragma once

#include "base/buf.h"

enum { TRACE_ID_BYTES = 16, SPAN_ID_BYTES = 8 };
enum span_kind { SPAN_INTERNAL = 1, SPAN_CLIENT = 3 };

struct span {
    char trace_id[TRACE_ID_BYTES];
    uint64_t id, parent_id; /* A root's parent is 0. */
    enum span_kind kind;
    int64_t start_us, end_us; /* Since 1970. */
    bool failed;
    struct buf name;
    struct buf attributes; /* From the functions below. */
};

/* A text that is empty is left out. Texts must be UTF-8. */
void span_add_text(struct span *, const char *key, struct slice value);
void span_add_number(struct span *, const char *key, int64_t value);
void span_add_real(struct span *, const char *key, double value);
/* Appends it to the spans of a request, and frees its bufs. */
void span_finish(struct span *, struct buf *spans);

void otlp_add_resource_text(struct buf *resource, struct slice key, struct slice value);
/* An ExportTraceServiceRequest. */
void otlp_write_request(struct slice resource, struct slice spans, struct buf *out);
/* How many spans an ExportTraceServiceResponse rejects; 0 if it says none or cannot be read. */
uint64_t otlp_rejected_spans(struct slice response);
