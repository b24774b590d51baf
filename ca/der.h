/* The little of DER (X.690) and PEM (RFC 7468) that certificates need. OpenSSL 3.0 spends 0.2 to
 * 0.9 ms on each certificate that it encodes or decodes, which a launch cannot afford. */
#pragma once

#include "base/buf.h"

enum der_tag {
    DER_INTEGER = 0x02,
    DER_BITS = 0x03,
    DER_OCTETS = 0x04,
    DER_UTF8 = 0x0c,
    DER_UTC_TIME = 0x17,
    DER_GENERALIZED_TIME = 0x18,
    DER_SEQUENCE = 0x30,
    DER_SET = 0x31,
    DER_IMPLICIT = 0x80, /* Add the field's number to either of these. */
    DER_EXPLICIT = 0xa0,
};

/* All that is added between the two calls becomes the element's content. */
size_t der_open(struct buf *out, unsigned tag);
void der_close(struct buf *out, size_t opened);
void der_add(struct buf *out, unsigned tag, struct slice content);

/* Takes an element with this tag. `whole` includes its header; either output may be NULL. */
MUST_USE bool der_take(struct slice *rest, unsigned tag, struct slice *whole,
                       struct slice *content);

void pem_add_certificate(struct buf *out, struct slice der);

enum pem_result { PEM_FOUND, PEM_END, PEM_DAMAGED };
/* Replaces `der` with the next certificate, skipping any other text. After PEM_DAMAGED, the next
 * call goes on with what follows. */
enum pem_result pem_take_certificate(struct slice *rest, struct buf *der);
