/* The checks and the tidying that a received message gets in either HTTP version. Pure. */
#pragma once

#include "http/stream.h"

enum { HTTP_CONNECTION_OPTIONS = 32 }; /* Fields that one message's Connection may name. */

/* A check's outcome is an http_failure; with FAULT_NONE it passed. */
#define HTTP_PASSED ((struct http_failure){FAULT_NONE})
#define HTTP_FAILED(fault_name, phrase) ((struct http_failure){FAULT_##fault_name, phrase})
#define HTTP_NO_MEMORY HTTP_FAILED(NO_RESOURCES, "the gateway is out of memory")

enum transfer_coding { CODING_NONE, CODING_CHUNKED, CODING_IDENTITY, CODING_OTHER };

/* What the hop-by-hop fields said. */
struct hop_facts {
    struct slice host, upgrade;
    size_t host_count;
    size_t length_count; /* Of values, whether in separate fields or in a list. */
    uint64_t length;
    bool length_unusable; /* One is no number, or two differ. */
    enum transfer_coding coding;
    bool close, keep_alive, accepts_trailers;
};

/* Removes them from `fields`, with all that Connection names. */
MUST_USE struct http_failure http_strip_hop_fields(struct http_fields *fields,
                                                   struct hop_facts *facts);

/* Checks method and target, and sets the authority from Host, or checks that the two agree. */
MUST_USE struct http_failure http_validate_request(struct http_head *head,
                                                   const struct hop_facts *facts);

/* Drops what may not follow a body, because it would have had a say in the verdict or framing. */
void http_validate_trailers(struct http_fields *trailers);

/* RFC 9110 section 6.4.1. */
static inline bool http_status_has_body(unsigned status)
{
    return status >= 200 && status != 204 && status != 304;
}

/* Whether the head holds a secret. */
bool http_head_sensitive(const struct http_head *head);
/* Received fields were checked on arrival, but a secret came by another way. */
bool http_secrets_fit_fields(const struct http_fields *fields);

/* The checks name their faults as a client's. This renames one that an origin committed. */
struct http_failure http_blame_origin(struct http_failure failure);
