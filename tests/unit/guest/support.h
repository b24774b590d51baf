/* The real guest, as PID 1 of namespaces of its own, with a fresh directory as its default one. */
#pragma once

#include "guest/host/connection.h"
#include "guest/record.h"
#include "unit.h"

#include <sys/types.h>

struct fixture {
    struct loop *loop;
    struct guest *guest;
    pid_t pid;
    int stdio; /* The other end of the guest's own standard input and output. */
    char directory[32];
    struct problem lost;
};

/* All that a stream has said. */
struct call {
    struct loop *loop;
    struct guest_stream *stream; /* NULL once it has ended. */
    bool withholds_credit;
    bool started, eof, ended;
    int stopped;
    uint32_t pid;
    struct buf output, errors;
    struct guest_result result;
    struct problem message;
};

#define AUTO_CALL CLEANUP(call_free)
#define WORDS(literal) ((struct slice){literal, sizeof(literal)}) /* A list, from "a\0b". */
#define SHELL(script) .operation = GUEST_SPAWN, .arguments = WORDS("sh\0-c\0" script)
#define WITH_GUEST(test) cmocka_unit_test_setup_teardown(test, fixture_start, fixture_stop)
#define RUN_UNTIL(loop, condition)                                                                 \
    for (int64_t deadline_ = test_deadline(); test_waits(loop, deadline_, condition);)             \
    (void)0

int64_t test_deadline(void);
/* Unless `done`, runs one turn of the loop. Fails the test past the deadline. */
bool test_waits(struct loop *, int64_t deadline_ms, bool done);

int fixture_start(void **state); /* Also enters the directory. */
int fixture_stop(void **state);

void call_start_on(struct call *, struct guest *, struct guest_request);
void call_start(struct call *, struct fixture *, struct guest_request);
void call_wait(struct call *);
void call_run(struct call *, struct fixture *, struct guest_request);
void call_send(struct call *, struct slice bytes); /* Waits for room. */
void call_free(struct call *);
bool call_has(struct call *, const char *text);
void shell(struct fixture *, const char *script); /* In the guest. It must succeed. */
