/* One fetch or one revocation, as a backend sees it. The backend starts it, and sooner or later
 * ends it with exactly one of job_succeed and job_fail; it may do so before it returns. */
#pragma once

#include "base/loop.h"
#include "secrets/protocol.h"
#include "secrets/value.h"

enum { JOB_TIMEOUT_MS = 10 * 1000, REVOKE_TIMEOUT_MS = 3 * 1000 };

/* The longest Retry-After that is obeyed, and the longest that anyone is kept waiting for. */
enum { RETRY_AFTER_LONGEST_MS = 60 * 60 * 1000, QUICK_RETRY_LONGEST_MS = 5 * 1000 };

enum job_outcome {
    JOB_DONE,
    JOB_FAILED,        /* The backend said no, or its answer is unusable. */
    JOB_UNAVAILABLE,   /* It is down or busy. */
    JOB_LOGIN_REFUSED, /* Worth one more try, after logging in again. */
};

struct network;

struct job {
    /* Given to the backend. */
    struct loop *loop;
    struct network *network;
    const struct secret_source *source;
    const char *sandbox_id; /* "" unless the secret is minted. */
    struct secret_value *inputs[SECRET_MAX_INPUTS];
    struct secret_value *previous; /* To renew or to revoke. May be NULL for a fetch. */
    int64_t started_ms, timeout_ms;

    /* The backend's to fill in. */
    struct secret_value *value;
    struct arena arena; /* Scratch, wiped with the job. */
    void *state;
    void *context; /* What a backend keeps from one step to the next. `state` is the step's own. */
    unsigned redirects;
    int64_t retry_after_ms; /* How long the service asked to be left alone; or 0. */
    bool unchanged;         /* The value is the previous one, and the service was not asked. */
    void (*cancel)(struct job *job); /* Set while something is under way outside. */

    enum job_outcome outcome;
    struct problem problem;
    struct task task;
    loop_callback *on_end;
    void *owner;
};

struct backend {
    void (*fetch)(struct job *job);
    void (*revoke)(struct job *job); /* For values that are `revocable`. */
};

const struct backend *backend_of(enum secret_kind kind);

void job_succeed(struct job *job);
void job_fail(struct job *job, enum job_outcome outcome, const char *format, ...) PRINTF_LIKE(3, 4);

/* For a value that has no end of its own: it is read again after `refresh:` or the usual time, and
 * serves for `ttl:` after that was last possible. */
void job_succeed_static(struct job *job, int64_t usual_refresh_ms);
/* For one that lasts so long from the start of the job. It is refreshed after two thirds. */
void job_succeed_lasting(struct job *job, int64_t lifetime_ms);

/* The input's text, without one final newline. Empty if the source has no such input. */
struct slice job_input(const struct job *job, size_t index);
/* A copy that lives as long as the job. The buf is freed. */
struct slice job_keep(struct job *job, struct buf *buf);

void job_free(struct job *job); /* Cancels it first. Ignores NULL. */
