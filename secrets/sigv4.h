/* AWS Signature Version 4, in its header form, and the signatures of aws-chunked bodies. */
#pragma once

#include "base/buf.h"
#include "base/field.h"

#define SIGV4_ALGORITHM "AWS4-HMAC-SHA256"

enum {
    SHA256_BYTES = 32,
    SIGV4_HEX_BYTES = 2 * SHA256_BYTES,
    SIGV4_TIME_BYTES = sizeof "20150830T123600Z" - 1,
    SIGV4_WORD_BYTES = 64,   /* Of a region or a service. */
    SIGV4_CHUNK_BYTES = MIB, /* One is held at a time. The SDKs send 64 to 128 KiB. */
    SIGV4_TRAILER_BYTES = 4 * KIB,
};

/* Holds a derived key, so its owner wipes it. Each signature is chained to the one before. */
struct sigv4_signer {
    uint8_t key[SHA256_BYTES];
    char time[SIGV4_TIME_BYTES + 1]; /* For X-Amz-Date. */
    char scope[2 * SIGV4_WORD_BYTES + sizeof "20150830///aws4_request"];
    char signature[SIGV4_HEX_BYTES + 1];
};

struct sigv4_request {
    struct slice method, path, query; /* As sent; the query without its '?'. */
    bool path_as_sent;                /* For S3, where "//" and ".." belong to an object's name. */
    const struct field *fields;       /* All that are to be signed, with Host. */
    size_t field_count;
    struct slice payload; /* A digest in hex, or a word such as UNSIGNED-PAYLOAD. */
};

MUST_USE bool sha256_hex(struct slice bytes, char hex[SIGV4_HEX_BYTES + 1]);

/* These fail only without memory, or on a region or a service that is too long. */
MUST_USE bool sigv4_begin(struct sigv4_signer *signer, struct slice secret_key, int64_t wall_ms,
                          struct slice region, struct slice service);
MUST_USE bool sigv4_sign(struct sigv4_signer *signer, const struct sigv4_request *request,
                         struct slice key_id, struct buf *authorization);
MUST_USE bool sigv4_sign_chunk(struct sigv4_signer *signer, struct slice data);
MUST_USE bool sigv4_sign_trailer(struct sigv4_signer *signer, struct slice lines);

/* The query in its canonical encoding, but in the order given. */
void sigv4_encode_query(struct slice query, struct buf *out);

enum chunk_phase { CHUNKS_DATA, CHUNKS_TRAILER, CHUNKS_ENDED };

/* Replaces the signatures in an aws-chunked body, whose length stays the same. Set `signer`, which
 * has signed the request, and `has_trailer` on a zeroed one. */
struct chunk_signer {
    struct sigv4_signer *signer;
    bool has_trailer;
    enum chunk_phase phase;
    struct buf pending;
    size_t passed; /* The front of `pending` that the last call handed out. */
};

/* `out` is valid until the next call. Returns NULL, or a static phrase for what is wrong. */
MUST_USE const char *chunk_signer_feed(struct chunk_signer *chunks, struct slice in, bool last,
                                       struct slice *out);
void chunk_signer_free(struct chunk_signer *chunks);
