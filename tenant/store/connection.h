/* A connection to Redis or Valkey that logs in, times out, and comes back by itself. Commands are
 * pipelined, and hiredis parses the replies. */
#pragma once

#include "dns/resolver.h"
#include "policy/spec/gateway.h"

enum {
    STORE_TIMEOUT_MS = 2000, /* To connect and log in, and between replies that are due. */
    STORE_FIRST_RETRY_MS = 50,
    STORE_LAST_RETRY_MS = 1000,
    STORE_MAX_COMMANDS = 65536, /* Unanswered, on one connection. */
};

struct redisReply;

/* All is borrowed for the call that takes it, but the loop and the resolver for good. */
struct store_access {
    struct loop *loop;
    struct resolver *resolver;
    const struct store_spec *spec;
    struct slice password; /* May be empty. */
};

/* Arguments for one command. A zeroed one has none. */
struct store_words {
    struct buf encoded;
    size_t count;
};

void store_words_add(struct store_words *words, struct slice word);
void store_words_add_number(struct store_words *words, int64_t number);
void store_words_free(struct store_words *words);
#define AUTO_WORDS CLEANUP(store_words_free)

/* Embedded in its owner, which must last until `done` has been called. That happens once, with
 * NULL if the connection was lost, in which case the store may or may not have acted. Any error but
 * NOSCRIPT ends the connection, unless the command is `optional`. */
struct store_command {
    struct link link;
    void (*done)(struct store_command *command, const struct redisReply *reply);
    bool optional;
};

/* `error` is NULL when the connection has come up. It never holds the password. */
typedef void store_connection_handler(void *owner, const char *error);

struct store_connection;

/* Starts to connect. Callbacks come from the loop, and must not free the connection. NULL without
 * memory.
 */
struct store_connection *store_connection_new(const struct store_access *access,
                                              store_connection_handler *handler, void *owner);
/* If this is the same store and user, takes the password for later logins and returns true. */
MUST_USE bool store_connection_keep(struct store_connection *conn,
                                    const struct store_access *access);
void store_connection_free(
    struct store_connection *conn); /* Fails what is unanswered. Ignores NULL. */

/* Sends `first`, then `rest` unless that is NULL. It waits for a connection that is being made.
 * False, with no callback, between attempts to connect, or past the bound. */
MUST_USE bool store_connection_send(struct store_connection *conn, struct store_command *command,
                                    const struct store_words *first,
                                    const struct store_words *rest);

/* The earliest time, on the steady clock, at which a command that is sent now can time out. */
int64_t store_connection_deadline_ms(const struct store_connection *conn);

/* This host's end of the connection. False unless that is up. */
MUST_USE bool store_connection_local_endpoint(const struct store_connection *conn,
                                              struct endpoint *local);

/* Whether the reply is an error whose code is `code`. */
bool store_reply_is_error(const struct redisReply *reply, const char *code);
