/* The certificate authority that signs for the hosts which the gateway opens. Only the keeper
 * holds one. Any thread may use it. */
#pragma once

#include "base/problem.h"
#include "base/url.h"

/* The files' names in a state directory. */
#define AUTHORITY_CERT_FILE "ca.crt"
#define AUTHORITY_KEY_FILE "ca.key"

struct authority;

/* Each of these returns NULL and sets the problem when it fails. */

/* A new P-256 root that exists only in memory, for one run. */
struct authority *authority_generate(struct problem *problem);
/* A root, or an intermediate followed by its chain; an RSA or EC key. Both are PEM. */
struct authority *authority_load(const char *cert_path, const char *key_path, struct problem *);
/* Loads the pair, after making it (and its folder) if neither file exists. The key gets mode 0600,
 * and no file is ever overwritten. Safe when several processes start at once. */
struct authority *authority_load_or_create(const char *cert_path, const char *key_path,
                                           struct problem *problem);
void authority_free(struct authority *authority); /* Ignores NULL. */

/* Appends the key and the certificates as PEM, which authority_load reads from one file. */
MUST_USE bool authority_write_private(const struct authority *authority, struct buf *pem);

/* What a client must trust: the certificate and all of its chain, as PEM. Borrowed. */
struct slice authority_pem(const struct authority *authority);
/* What a server sends after a leaf, as DER certificates end to end. Empty for a root. Borrowed. */
struct slice authority_chain(const struct authority *authority);
int64_t authority_expiry(const struct authority *authority); /* Seconds since 1970. */
/* Why strict clients will refuse what a supplied authority signs, or NULL. */
const char *authority_flaw(const struct authority *authority);

/* Appends, as DER, a server certificate for the host and a P-256 key, valid at `now`, and
 * stores when it ends; both are seconds since 1970. Fails if the authority is not valid then. */
MUST_USE bool authority_mint(const struct authority *authority, const struct host *host,
                             struct slice public_point, int64_t now, struct buf *leaf,
                             int64_t *expiry, struct problem *problem);
