/* Signs an AWS request anew: the client signed it with dummy keys, or not at all. */
#pragma once

#include "proxy/filter/filter.h"
#include "proxy/filter/inject/credentials.h"
#include "secrets/sigv4.h"

enum payload_mode {
    PAYLOAD_PRESIGNED, /* The URL has a signature of its own, and is sent as it is. */
    PAYLOAD_HASHED,    /* The body is held, to be hashed. */
    PAYLOAD_DECLARED,  /* The client's own digest is signed, and the body streams. */
    PAYLOAD_CHUNKS,    /* The same, and each chunk is signed too. */
};

/* Zeroed at first. */
struct signing {
    enum payload_mode mode;
    struct slice region, service, payload;
    struct slice client_names; /* The headers that the client signed. */
    char digest[SIGV4_HEX_BYTES + 1];
    struct sigv4_signer signer;
    struct chunk_signer chunks;
};

MUST_USE enum fault signing_admit(struct signing *s, struct exchange *x, const struct sigv4_spec *);
enum step signing_inspect(struct signing *s, struct exchange *x);
MUST_USE enum fault signing_write(struct signing *s, const struct injection *in); /* Comes last. */
MUST_USE enum fault signing_data(struct signing *s, struct exchange *x, struct slice *bytes,
                                 bool last);
void signing_end(struct signing *s);

bool signing_is_for_s3(const struct signing *s);
