/* A sandbox's token: its claims and their HMAC-SHA-256, so any replica that has the key can check
 * it. The text is "yett1.CLAIMS.MAC" in base64url. It needs no escaping in a proxy URL, and is
 * short enough for a SOCKS5 password. */
#pragma once

#include "base/buf.h"
#include "base/problem.h"

enum {
    TOKEN_NAME_BYTES = 64, /* Of the id, and of the policy's name. */
    TOKEN_TEXT_BYTES = 255,
    TOKEN_KEY_MIN_BYTES = 16,
    TOKEN_SKEW_MS = 5 * 60 * 1000, /* How far ahead the minting host's clock may be. */
    TOKEN_MAX_DAYS = 90,           /* And so how long a revocation has to be remembered. */
};

#define TOKEN_MAX_LIFE_MS (INT64_C(86400000) * TOKEN_MAX_DAYS)
#define TOKEN_REMEMBER_MS (TOKEN_MAX_LIFE_MS + TOKEN_SKEW_MS)

struct token {
    char id[TOKEN_NAME_BYTES + 1];
    char policy[TOKEN_NAME_BYTES + 1]; /* "" for the top level. */
    int64_t issued_wall_ms, expires_wall_ms;
};

struct token_key {
    struct slice bytes;
    uint64_t mark; /* Tells keys apart across a reload. */
};

/* Borrows the bytes. Fails if they are too few. */
MUST_USE bool token_key_set(struct token_key *key, struct slice bytes, struct problem *problem);

/* 1 to TOKEN_NAME_BYTES of printable ASCII, with no space. */
bool token_id_valid(struct slice id);

/* Appends the token's text; `out->failed` is set if it cannot. */
void token_write(const struct token *token, const struct token_key *key, struct buf *out);

enum token_verdict { TOKEN_MALFORMED, TOKEN_FORGED, TOKEN_EARLY, TOKEN_EXPIRED, TOKEN_VALID };

/* `token` and `signer` are set only if it is valid. */
MUST_USE enum token_verdict token_read(struct slice text, const struct token_key *keys,
                                       size_t key_count, int64_t wall_ms, struct token *token,
                                       const struct token_key **signer);

/* Appends the token that a Proxy-Authorization value holds: after Bearer, or in Basic as the
 * password, or as the user if there is no password. False if it is neither. */
MUST_USE bool token_from_authorization(struct slice value, struct buf *text);
