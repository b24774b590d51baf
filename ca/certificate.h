/* Writes X.509 certificates (RFC 5280) for P-256 keys, and finds the names in any certificate. */
#pragma once

#include "base/url.h"

enum { KEY_ID_BYTES = 20 };

enum signature_kind { SIGNATURE_ECDSA_SHA256, SIGNATURE_ECDSA_SHA384, SIGNATURE_RSA_SHA256 };

struct certificate_plan {
    const struct host *host; /* NULL for a root, which names and signs itself. */
    struct slice public_point;
    struct slice issuer, issuer_key_id; /* A leaf's: the name as DER, and the bare identifier. */
    enum signature_kind signature;
    int64_t start, end; /* Seconds since 1970. */
};

void certificate_key_id(struct slice public_point, char out[KEY_ID_BYTES]);
/* The part that is signed, with a random serial number. */
void certificate_write_body(const struct certificate_plan *plan, struct buf *out);
void certificate_write(struct slice body, enum signature_kind kind, struct slice signature,
                       struct buf *out);

/* Each is a whole DER element, borrowed from the certificate. */
struct certificate_names {
    struct slice serial, issuer, subject;
};

MUST_USE bool certificate_read_names(struct slice der, struct certificate_names *names);
