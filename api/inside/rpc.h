/* The Connect protocol (connectrpc.com/docs/protocol) with JSON, which is what the SDKs speak.
 *
 * A call lives in its request's arena. rpc_reply, rpc_end, rpc_fail and the client's leaving all
 * close it: it leaves its list, its guest stream is cancelled, and on_close comes. */
#pragma once

#include "api/inside/state.h"

enum { RPC_MESSAGE_BYTES = 16 * MIB, RPC_KEEPALIVE_MS = 50 * 1000 };

enum rpc_code {
    RPC_INVALID_ARGUMENT,
    RPC_DEADLINE_EXCEEDED,
    RPC_NOT_FOUND,
    RPC_ALREADY_EXISTS,
    RPC_PERMISSION_DENIED,
    RPC_RESOURCE_EXHAUSTED,
    RPC_FAILED_PRECONDITION,
    RPC_UNIMPLEMENTED,
    RPC_INTERNAL,
    RPC_UNAUTHENTICATED,
};

enum rpc_kind { RPC_UNARY, RPC_SERVER_STREAM, RPC_CLIENT_STREAM };

struct call;

struct rpc_method {
    const char *path; /* NULL ends a table. */
    /* For a client's stream it is called with each message, after rpc_next, and then with none. */
    void (*handle)(struct call *);
    enum rpc_kind kind;
    const char *keepalive; /* The message that shows that a silent stream is alive. */
};

extern const struct rpc_method process_methods[], filesystem_methods[], watcher_methods[];

struct call {
    struct api_request *request;
    struct inside *inside;
    const struct rpc_method *method;
    json_t *message;    /* An object without nulls, its names in camel case. */
    const char *user;   /* NULL for the default one. */
    int64_t timeout_ms; /* 0 for none. */

    /* For the handler. */
    struct link link;
    struct guest_stream *stream;
    struct buf input, output;
    uint32_t pid;
    void *owner;
    void (*on_drain)(struct call *);
    void (*on_close)(struct call *);
    struct timer deadline; /* Fails the call, unless the handler takes it over. */

    /* The rest is private. */
    struct timer keepalive;
    int64_t keepalive_ms;
    struct task next;
    bool busy, body_ended;
};

/* False, having done nothing, if the path names no service. */
bool rpc_serve(struct api_request *);
bool rpc_is_open(const struct call *);
struct call *rpc_call_of(struct link *);

/* As json_unpack, but a member that the format lacks fails the call, as does a wrong type. */
MUST_USE bool rpc_unpack(struct call *, json_t *object, const char *format, ...);
void rpc_next(struct call *); /* Asks for the next message of a client's stream. */

void rpc_send(struct call *, const struct buf *message); /* One of a server's stream. */
void rpc_send_text(struct call *, const char *message);
void rpc_end(struct call *);
void rpc_reply(struct call *, const struct buf *message); /* The only one. */
void rpc_reply_empty(struct call *);
/* Returns false, for `return rpc_fail(...)`. */
bool rpc_fail(struct call *, enum rpc_code, const char *format, ...) PRINTF_LIKE(3, 4);
void rpc_fail_as_guest(struct call *, const struct guest_result *);

/* The request failed because the sandbox has no such user. */
bool result_lacks_user(const struct guest_result *);
