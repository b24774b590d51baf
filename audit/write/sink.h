/* The one writer of an audit file: a thread that takes whole lines from a SOCK_SEQPACKET socket,
 * which all logs (audit/write/log.h) share, in whichever process they are.
 *
 * When the file cannot be written, the sink says so once on standard error, shows as unhealthy to
 * every log, holds what arrives and keeps trying. Call these functions from one thread. */
#pragma once

#include "audit/chain/key.h"
#include "audit/write/log.h"
#include "base/problem.h"

enum {
    AUDIT_HELD_BYTES = 16 * MIB, /* Past this the sink stops reading, and logs hold the rest. */
    AUDIT_RETRY_MS = 100,
    AUDIT_FLUSH_MS = 2000,         /* The longest wait for a file or a pipe that does not answer. */
    AUDIT_LAST_LINE_WAIT_MS = 800, /* For the link that closes the chain. */
};

/* Sees each line, without its newline, on the sink's thread. A zeroed one sees nothing. */
struct audit_observer {
    void (*see)(void *owner, struct slice line);
    void *owner;
    /* Called by audit_sink_close if it leaves the thread running, which may yet call `see`. */
    void (*outlived)(void *owner);
};

struct audit_sink;

/* Appends to `path`, which is made with mode 0600; NULL or "-" is standard output. The thread
 * blocks every signal. NULL on failure. */
struct audit_sink *audit_sink_open(const char *path, struct audit_observer observer,
                                   struct problem *);
/* The descriptors stay the sink's, and are close-on-exec. */
struct audit_port audit_sink_port(const struct audit_sink *sink);

/* Signs all later links with the key, which may be zeroed, and syncs what is written within
 * `sync_ms`, or never if that is 0. */
void audit_sink_configure(struct audit_sink *sink, const struct chain_key *key, int64_t sync_ms);
/* The link that closes the chain goes on the last event, if that has not been written yet, and
 * otherwise on a `record_closed` event. So from this call on, the newest event waits a little. */
void audit_sink_expect_close(struct audit_sink *sink);
/* For the record of one run, before any event. Its `exit` event waits likewise, and `record_closed`
 * has its id. */
void audit_sink_set_run(struct audit_sink *sink, const char *id);

/* `tap` gets whole lines as they arrive, on the sink's thread, and must not block. NULL removes it.
 * It is not called after audit_sink_close. */
void audit_sink_set_tap(struct audit_sink *sink, void (*tap)(void *owner, struct slice lines),
                        void *owner);

/* Opens `path`, the same or another, for all later lines. On failure the old file stays in use. */
MUST_USE bool audit_sink_reopen(struct audit_sink *sink, const char *path, struct problem *);
bool audit_sink_healthy(const struct audit_sink *sink);

/* Waits until all that logs have sent is observed and written. False if it could not be written. */
bool audit_sink_flush(struct audit_sink *sink);
/* Flushes, closes the chain, stops the thread and frees. False, and said, if events were lost.
 * Ignores NULL. */
bool audit_sink_close(struct audit_sink *sink);
