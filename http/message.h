/* The head of a request or a response, with no HTTP version in it.
 *
 * A codec delivers a head with its framing resolved and the hop-by-hop fields gone: Connection and
 * all that it names, Keep-Alive, Proxy-Connection, Transfer-Encoding, Upgrade, TE, Host and
 * Content-Length are not among `fields`. What they said is in the members below, from which the
 * sending codec writes them afresh. Proxy-Authorization and Expect are ordinary fields. */
#pragma once

#include "base/arena.h"
#include "base/field.h"

enum { HTTP_HEAD_BYTES = 64 * KIB, HTTP_TARGET_BYTES = 32 * KIB, HTTP_MAX_FIELDS = 256 };

struct http_fields {
    struct field *at;
    size_t count, capacity;
};

enum http_body {
    BODY_NONE,     /* None follows, and no length is stated. */
    BODY_SIZED,    /* Exactly `length` bytes follow, perhaps 0. */
    BODY_STREAMED, /* The length is known only at the end. */
    BODY_OMITTED,  /* `length` is stated but nothing follows: HEAD and 304. */
};

struct http_head {
    struct slice method;    /* Requests. */
    struct slice scheme;    /* Requests: from an absolute target or :scheme; else empty. */
    struct slice authority; /* Requests: empty only in HTTP/1.0. If sent twice, both agreed. */
    struct slice target;    /* Requests: "/path?query" or "*"; empty for CONNECT. */
    unsigned status;        /* Responses. */
    struct slice reason;    /* Responses; may be empty. */
    struct slice upgrade;   /* What a request asks for, or a 101 grants; else empty. */
    bool accepts_trailers;  /* Requests: "TE: trailers". */
    bool sensitive_target;  /* Requests: it holds a secret, as a field may. */
    enum http_body body;
    uint64_t length;
    struct http_fields fields;
};

/* Names compare in any letter case. */
struct field *http_field_find(const struct http_fields *fields, struct slice name); /* The first. */
struct slice http_field_value(const struct http_fields *fields, struct slice name); /* Or empty. */
size_t http_field_count(const struct http_fields *fields, struct slice name);
void http_field_remove(struct http_fields *fields, struct slice name); /* All of that name. */
/* Name and value are borrowed; the list grows in the arena. NULL without memory. */
struct field *http_field_add(struct http_fields *fields, struct arena *arena, struct slice name,
                             struct slice value);
/* Removes, then adds. */
struct field *http_field_set(struct http_fields *fields, struct arena *arena, struct slice name,
                             struct slice value);
/* Whether a comma-separated value holds the token, in any letter case. */
bool http_list_has(struct slice list, struct slice token);

/* For a response that has none: HTTP/2 carries no reason, and some clients show it to their users.
 */
struct slice http_usual_reason(unsigned status);
