/* Messages between yett's own processes, over a Unix stream socket. A message is a JSON object
 * with a "type", and optionally raw bytes and descriptors. Buffers are wiped, so the raw bytes
 * are the place for a secret; the JSON is not. */
#pragma once

#include "base/buf.h"
#include "base/loop.h"

#include <jansson.h>

enum { MESSAGE_MAX_BYTES = 64 * MIB, MESSAGE_MAX_FDS = 16 };

struct message {
    json_t *json;
    struct slice bytes;
    int fds[MESSAGE_MAX_FDS];
    size_t fd_count; /* 0 if the receiver had no room for them all. */
};

/* "" if the member is absent or no string. */
const char *message_text(const struct message *message, const char *member);
int64_t message_number(const struct message *message, const char *member); /* Or 0. */
bool message_is(const struct message *message, const char *type);

struct channel;
/* The message is borrowed for the call. To keep a descriptor, put -1 in its place. NULL means
 * that the peer is gone or broke the framing, and comes once. The handler may free the channel. */
typedef void channel_handler(void *owner, struct message *message);

/* Takes the descriptor, also when it fails (NULL). */
struct channel *channel_open(struct loop *loop, int fd, channel_handler *handler, void *owner);
void channel_free(struct channel *channel); /* What the socket has not yet taken is dropped. */

/* Never blocks. Takes the reference to `json`, copies the bytes, and duplicates the descriptors.
 * A message that cannot be queued (a NULL `json` too) breaks the channel: none is silently lost. */
void channel_send(struct channel *channel, struct message message);

/* The same framing for code that has no loop. Sending takes the reference to `json`. */
MUST_USE bool message_send(int fd, struct message message);
/* Fails at end of file, on a bad frame, or after the timeout (-1 for none). On success the caller
 * calls message_release, and `storage` holds the bytes. */
MUST_USE bool message_receive(int fd, int timeout_ms, struct buf *storage, struct message *message);
void message_release(struct message *message); /* Drops the JSON and closes the descriptors. */
