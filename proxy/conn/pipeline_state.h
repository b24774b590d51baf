/* A pipeline's members, for the files of this folder. */
#pragma once

#include "proxy/conn/pipeline.h"
#include "proxy/exchange/exchanges.h"

struct pipeline {
    struct worker *worker;
    struct link clients;      /* Whose sandbox is known. */
    struct link unidentified; /* Whose sandbox is not, the oldest first. */
    size_t unidentified_count;
    struct link handshakes; /* That are held: see handshake.h. */
    struct exchanges exchanges;
    uint64_t private_pool_count; /* Ever made. */
    SSL_CTX *tls;      /* For the TLS connections that yett terminates; made at the first. */
    int spare_pipe[2]; /* An empty one, for the next splice; or -1. */
    bool draining;
};
