/* A codec on one end of a loopback connection, and a bare socket or a second codec on the other.
 * All that the codec tells its owner is logged as text, for tests to compare:
 *
 *   <POST a.test /x sized=2 name=value>hi<end><closed> */
#pragma once

#include "http/connection.h"
#include "unit.h"

enum { RIG_TIMEOUT_MS = 60 * 1000, RIG_STREAMS = 1024 };

struct party { /* The owner of one stream. */
    struct side *side;
    struct http_stream *stream; /* NULL once released. */
    size_t appetite;            /* Bytes that it will still take. */
    size_t received;
    bool ended, drained;
};

struct side {
    struct http_connection *connection; /* NULL once closed. */
    struct buf log;
    struct party parties[RIG_STREAMS];
    size_t party_count;
    size_t first_appetite;
    bool counts_only; /* Keeps bodies out of the log. */
    bool refuses;     /* Answers a failure with its status. */
};

struct rig {
    struct loop *loop;
    struct side *near, *far; /* `far` only in a pair. */
    int fd;                  /* The bare socket, or -1. */
    struct buf wire;         /* What has arrived on it. */
    bool saw_fin, saw_reset;
};

/* The one rig in use. Starting another frees it, and so does rig_teardown. */
extern struct rig rig;
extern struct http_timeouts rig_timeouts; /* For the next rig only. */

void rig_serve(enum http_version version);   /* The codec faces a client. */
void rig_connect(enum http_version version); /* The codec faces an origin. */
void rig_pair(enum http_version version);    /* `near` sends requests and `far` answers. */
int rig_teardown(void **state);
#define RIG_TEST(test) cmocka_unit_test_teardown(test, rig_teardown)

void rig_settle(void);
void rig_wait(int64_t ms);
void rig_send(struct slice bytes); /* From the bare socket; then settles. */
void rig_send_split(struct slice bytes, size_t at);
void rig_half_close(void);
void rig_reset(void);
void rig_read(void); /* Into `wire`. */

struct party *party_open(void); /* On `near`. */
struct party *party_last(struct side *side);
void party_release(struct party *party);
void party_feed(struct party *party, size_t appetite);

struct http_head request_head(const char *method, enum http_body body, uint64_t length);
struct http_head response_head(unsigned status, enum http_body body, uint64_t length);
struct http_fields one_field(struct field *room, const char *name, const char *value);
void party_send_head(struct party *party, struct http_head head);
struct party *party_ask(const char *method);              /* A whole request with no body. */
void party_answer(struct party *party, const char *body); /* A whole 200, and releases. */

void describe_head(const struct http_head *head, struct buf *out);
struct slice filler(size_t len); /* Of 'x'; at most 1 MiB. */

/* Each compares what has happened since the last, and forgets it. */
#define assert_log(side, expected)                                                                 \
    do {                                                                                           \
        rig_settle();                                                                              \
        assert_string_equal(buf_text(&(side)->log), expected);                                     \
        buf_free(&(side)->log);                                                                    \
    } while (0)
#define assert_told(expected) assert_log(rig.near, expected)
#define assert_wire(expected)                                                                      \
    do {                                                                                           \
        rig_read();                                                                                \
        assert_string_equal(buf_text(&rig.wire), expected);                                        \
        buf_free(&rig.wire);                                                                       \
    } while (0)
