/* The client's side of a control connection (gateway/keeper/client.h has the messages): it joins
 * one sandbox to a gateway, changes the sandbox's rules, and attaches again if the gateway goes.
 * Every callback comes from the loop, never from inside a call made here. */
#pragma once

#include "base/dispatch.h"

enum {
    ATTACHMENT_END_MS = 30 * 1000, /* The longest wait for leases to be revoked. */
    ATTACHMENT_SOCKETS = 16,
    /* The pause before attaching again doubles from the first to the longest. */
    ATTACHMENT_FIRST_PAUSE_MS = 50,
    ATTACHMENT_LONGEST_PAUSE_MS = 2000,
};

struct attachment_terms {
    const char *id;
    const char *policy; /* A name under `policies:`, or "". */
    uint64_t bandwidth; /* Bytes a second, or 0. */
    bool asks;          /* What no rule matches waits for approval. */
};

struct attachment_hooks {
    /* The message is borrowed. It has {env: {NAME: VALUE}, ca: PEM of all to trust, hidden: [paths
     * that no sandbox may see], withheld: [variables that secrets are read from], secret_files:
     * {PATH: whether it has a `refresh`}}, and its bytes are the leases to hand in. Descriptor 0 is
     * the audit socket, which the hook takes (message_take_fd). When `resumed`, only that socket
     * matters: it replaces the earlier one. */
    void (*attached)(void *owner, struct message *attached, bool resumed);
    /* The sandbox is served no more, or never was. `why` is a whole sentence. Unless `final`, the
     * sandbox has no network until `attached` comes again, and this comes again only with another
     * reason. */
    void (*lost)(void *owner, const char *why, bool final);
    /* NULL for a sandbox that ends with its gateway. Otherwise returns a new control connection
     * (keeper_fork or keeper_connect), or -1 to be asked again after a pause. `audit_path` is the
     * file that the run's own keeper wrote, for keeper_run.audit; NULL under `yett serve`. */
    int (*reconnect)(void *owner, const char *audit_path);
    /* May be NULL. All that now wait for approval (gateway/keeper/questions.h). It is borrowed. */
    void (*questions)(void *owner, json_t *list);
};

struct attachment;

/* Sends `attach` at once. Takes the connection, copies the terms and borrows the hooks. A resumable
 * attachment holds the run's CA key, so the process should not be dumpable. */
struct attachment *attachment_open(struct loop *loop, int control,
                                   const struct attachment_terms *terms,
                                   const struct attachment_hooks *hooks, void *owner);

/* Hands in the sandbox's listeners, at any time after opening. Each kind is "capture", "dns_udp",
 * "dns_tcp" or, if `attached` has that flag, "handshakes" (proxy/conn/handshake_wire.h). The
 * descriptors are borrowed. */
void attachment_add_sockets(struct attachment *attachment, const char *const *kinds, const int *fds,
                            size_t count);
/* Has a run's own gateway start its worker, so that the first request does not wait for that. */
void attachment_expect_traffic(struct attachment *attachment);

/* `refusal` is NULL once the change is in force, and streams that it forbids are closed.
 * `lifted_asks` is NULL, or lists the policy's asks that an allow lifts. It is borrowed. */
typedef void attachment_changed(void *owner, const char *refusal, const json_t *lifted_asks);

/* `change` is taken, and is one of these. `by` says who asked, for the record.
 *     {op: "allow" | "deny", rule: as --allow takes it, for_ms: 0 for the whole run, by}
 *     {op: "narrow", allow: [...], deny: [...], internet: true | false, by, and
 *      optionally headers: see tenant/own_headers.h}
 * Changes are answered once each and in order, at the latest by attachment_end. */
void attachment_change_rules(struct attachment *attachment, json_t *change,
                             attachment_changed *done, void *owner);

/* Takes {question, answer: "once" | "no", by}. With no gateway there is no question, so it is
 * dropped. */
void attachment_answer(struct attachment *attachment, json_t *answer);

/* Adds the names that the sandbox has looked up, each with a newline. Only an attachment that can
 * be resumed knows them. */
void attachment_list_names(const struct attachment *attachment, struct buf *names);

/* Call it outside the loop's callbacks, after the sandbox's last events have been sent: it runs the
 * loop until the gateway has revoked the leases and written the record. It frees the attachment,
 * also when it fails. No hook is called from here on. */
MUST_USE bool attachment_end(struct attachment *attachment, struct problem *problem);

/* For a sandbox that is built before it has an identity: what `attached` would say, without any
 * placeholder or lease. It blocks, and borrows the connection. On success, message_release. */
MUST_USE bool attachment_describe(int control, struct message *description,
                                  struct problem *problem);
