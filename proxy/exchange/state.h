/* A pipeline's members, for the files of this folder. */
#pragma once

#include "base/buf.h"
#include "proxy/conn/pipeline.h"

struct pipeline {
    struct worker *worker;
    struct link clients;      /* Whose sandbox is known. */
    struct link unidentified; /* Whose sandbox is not, the oldest first. */
    size_t unidentified_count;
    struct link transits; /* The oldest first. */
    unsigned sweep_count;
    struct timer sweep; /* Runs while there are transits. */
    SSL_CTX *tls;       /* For the connections that are opened; made at the first. */
    struct buf text;    /* Where a URL is put together. Holds nothing across calls. */
    int spare_pipe[2];  /* An empty one, for the next splice; or -1. */
    bool draining;
};

void pipeline_watch_transits(struct pipeline *pipeline);
