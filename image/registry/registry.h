/* Requests to one repository of a registry, with their logins, redirects and retries. */
#pragma once

#include "base/fault.h"
#include "image/format/digest.h"
#include "image/registry/login.h"
#include "image/transfer.h"

#include <jansson.h>

struct registry {
    const struct registry_options *options;
    struct reference reference;
    const char *actions; /* What a token must permit. */
    struct url origin;   /* Without a path. */
    bool may_fall_back;  /* It is on loopback, and has not yet answered over TLS. */
    struct login login;
    bool login_searched;
    struct buf authorization;
    unsigned logins; /* How often `authorization` has been replaced. */
};

#define AUTO_REGISTRY CLEANUP(registry_close)

/* Sends nothing. The registry must be zeroed. */
MUST_USE bool registry_open(struct registry *, const char *reference, const char *actions,
                            const struct registry_options *, struct problem *);
void registry_close(struct registry *);

enum call_state {
    CALL_WAITING,  /* To be sent at `due_ms`. */
    CALL_SENT,     /* `client` exists. */
    CALL_ANSWERED, /* An answer or a failure has come, and has not been looked at. */
    CALL_DONE,
};

struct call {
    /* The caller zeroes the rest, and sets what it needs of these. */
    const char *method;
    struct buf target; /* An absolute URL, or a path on the registry. */
    const char *accept, *content_type;
    struct slice body;
    size_t max_bytes;    /* Of an answer held in memory; 0 for the client's default. */
    bool may_be_missing; /* 404 is an answer, not a failure. */
    /* With `blob`, the body of a PUT is read from `file`. The answer to a GET is checked against
     * the blob, and written to `file` unless that is -1. */
    const struct descriptor *blob;
    int file;

    /* The last answer. `location` is absolute. */
    unsigned status;
    struct buf answer, location;

    /* Private. */
    enum call_state state;
    struct client_call *client;
    struct buf redirected_to;
    bool to_token_server, has_login, failure_is_final;
    bool resuming; /* An earlier attempt left part of the blob, and this one has added none yet. */
    struct buf token_login, challenge;
    unsigned attempts, redirects, challenges, login_number;
    int64_t due_ms, retry_after_ms;
    struct hasher hasher;
    enum fault fault;
    struct problem failure;
};

#define AUTO_CALL CLEANUP(call_free)

/* Sets the method, and the target /v2/REPOSITORY/KIND/NAME. */
void call_prepare(struct call *, const struct registry *, const char *method, const char *kind,
                  const char *name);
void call_free(struct call *);

/* Makes the calls, a few at a time, and stops at the first that fails. With a `stage`, it reports
 * the progress of their blobs. */
MUST_USE bool registry_run(struct registry *, struct call *calls, size_t count, const char *stage,
                           struct problem *);

/* push.c. The content of an upload is `file`, or if that is -1, `bytes`. */
MUST_USE bool registry_upload(struct registry *, const struct descriptor *blob, int file,
                              struct slice bytes, struct problem *);
json_t *descriptor_describe(const char *media_type, const struct descriptor *);
MUST_USE bool registry_put_manifest(struct registry *, json_t *manifest, char digest[DIGEST_BYTES],
                                    struct problem *);

/* After a 401: gets a new `authorization` that answers the challenge. For registry.c. */
MUST_USE bool registry_log_in(struct registry *, struct slice challenge, struct problem *);
bool host_is_loopback(const struct host *);
