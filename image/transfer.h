/* Moving images between the store and registries or files. These block for as long as the transfer
 * takes, so a server calls them in a process of their own, which it may kill at any moment. */
#pragma once

#include "base/url.h"
#include "image/image.h"

struct address_permit;
struct policy;
struct upstream;

/* A loop of its own, and the way out that a policy's `gateway.upstream` describes. */
struct registry_network {
    struct upstream *upstream;
    struct loop *loop;
    struct network *network;
};

#define AUTO_REGISTRY_NETWORK CLEANUP(registry_network_close)

/* `policy` may be NULL. The network must be zeroed, and needs closing even after a failure. */
MUST_USE bool registry_network_open(struct registry_network *, const struct policy *,
                                    struct problem *);
void registry_network_close(struct registry_network *);

struct registry_login {
    const char *user, *password;
};

struct registry_options {
    struct upstream *upstream; /* Configured. Its loop is run until the transfer ends. */

    /* For a registry that someone untrusted named. If set, it is asked before every request, to a
     * token server and after a redirect too, and refuses by returning false with the reason. Every
     * connection then passes the address guard, with the permit that it leaves (NULL at first),
     * which must last until the transfer ends. */
    bool (*judge)(void *context, struct slice method, const struct url *,
                  const struct address_permit **, struct problem *);
    /* Called as bytes move, and with done == total at the end of each stage. May be NULL. */
    void (*progress)(void *context, const char *stage, uint64_t done, uint64_t total);
    void *context;

    /* Whether to look in the caller's Docker and containers auth files, and run their helpers. */
    bool stored_logins;
    struct registry_login login; /* If `user` is set, this is used instead. */
    bool plain_http;    /* Use http:// for the registry. On loopback that is tried anyway. */
    bool shares_layers; /* The source is trusted, so no stored layer is fetched for an owner. */
    const char *title;  /* An annotation for a manifest that is pushed. May be NULL. */
};

/* Stores the image under `name`; with a NULL reference there, under `source`. For a name with an
 * owner, layers that the store has are fetched all the same, since knowing a digest must not be
 * enough to read another owner's files. */
MUST_USE bool image_pull(const char *source, struct image_name name,
                         const struct registry_options *, struct problem *);
/* `digest` gets the manifest's. */
MUST_USE bool image_push(struct image_name, const char *destination,
                         const struct registry_options *, char digest[DIGEST_BYTES],
                         struct problem *);

/* One file that is no image, as an OCI artifact of that media type. The source of a pull is a
 * digest, and the file appears whole or not at all. */
MUST_USE bool artifact_push(const char *path, const char *type, const char *destination,
                            const struct registry_options *, char digest[DIGEST_BYTES],
                            struct problem *);
MUST_USE bool artifact_pull(const char *source, const char *type, const char *path,
                            const struct registry_options *, struct problem *);
/* Of an image or an artifact, by digest. One that is absent is no failure. */
MUST_USE bool manifest_delete(const char *reference, const struct registry_options *,
                              struct problem *);

/* `path` is a root file system's tar, a `docker save` archive, or an OCI layout as a directory or
 * a tar. An archive may be compressed with gzip or zstd. "-" is standard input. */
MUST_USE bool image_import(const char *path, struct image_name, struct problem *);
