/* A command that a caller started. It belongs to the sandbox, and calls come and go: any number
 * follow its output, and while none does the output is dropped. The slowest one paces it. */
#pragma once

#include "api/inside/rpc.h"

enum {
    PROCESS_MOST = 512,             /* In one sandbox. */
    PROCESS_INPUT_BYTES = 32 * MIB, /* Of the calls that wait for it to read. */
    PROCESS_KILL_MS = 1000,         /* How long the answer to SIGKILL waits for its end. */
};

struct process {
    struct link link;
    struct inside *inside;
    struct guest_stream *stream;
    uint32_t pid; /* 0 until it runs. */
    /* {config, tag, terminal, input, timeout_ms, end_ms}. The guest keeps a copy, for the next run
     * of the service. NULL until that copy has come, in one that is being adopted. */
    json_t *label;
    bool input_closed;
    size_t unconsumed; /* Output that is not yet returned to the guest as credit. */
    struct timer deadline;
    struct link followers, writers, killers; /* Calls. */
};

/* Takes the label. `starter` is told of a failure, and otherwise follows it. */
void process_start(struct call *starter, struct guest_request *, json_t *label);
void process_follow(struct process *, struct call *);
/* Queues the call's `input`, or the end of input if that is empty, and then answers it. */
void process_write(struct process *, struct call *);
void process_kill(struct process *, struct call *);

/* False if the call has failed or must wait. In the second case its handler is called again. */
MUST_USE bool processes_are_known(struct call *);
