/* The keeper: the process that holds the CA key and the backends' logins, reads the files, writes
 * the audit and answers the control socket. It starts the worker, which parses the traffic. */
#pragma once

#include "base/address.h"
#include "base/problem.h"

#include <sys/types.h>

struct policy;
struct policy_source;

/* `yett serve`: the calling process becomes the keeper. Takes the policy, and borrows the source
 * that it was compiled from. Says what goes wrong, and returns the status to exit with: 0 after a
 * drain, 2 if what the policy names is unusable, 125 if the gateway itself failed. */
int keeper_serve(struct policy_source *source, const struct policy *policy);

/* The gateway of `yett api` is that of `yett serve`, with these added. */
struct keeper_service {
    const char *control_path;
    const char *audit_path;   /* Unless the policy has one. */
    struct endpoint endpoint; /* The API's, which the address guard always refuses. */
    bool in_fleet;            /* Its sandboxes' rates and budgets are counted in the store. */
};

int keeper_serve_api(struct policy_source *source, const struct policy *policy,
                     const struct keeper_service *service);

/* The gateway of one `yett run`. */
struct keeper_run {
    struct policy_source *source; /* The child uses its own copies of these two. */
    const struct policy *policy;
    const char *id;            /* The run's, for its default audit file and for `yett reload`. */
    const char *audit;         /* --audit, or NULL: then the policy's, else the state directory. */
    struct slice also_trusted; /* PEM of a remote gateway's CA. */
    bool verbose;              /* Show each event on standard error. */
    bool quiet;                /* No summary of refusals at the end. */
};

/* Forks a keeper, in a session of its own, and returns at once with a blocking control connection
 * to it, or -1. The caller has one thread, and has not yet entered any namespace. The child keeps
 * standard error and no other descriptor. If it cannot start, it answers `attach` with `refused`.
 *
 * Before it sends `detached` it has revoked the leases, written the audit and printed the summary,
 * so the caller need not wait for `*pid`. End of file on the connection does the same. */
int keeper_fork(const struct keeper_run *run, pid_t *pid, struct problem *problem);

/* A blocking connection to the control socket of `yett serve`, or -1. */
int keeper_connect(const char *socket_path, struct problem *problem);
/* The same, to the keeper of one of this user's runs. */
int keeper_connect_run(const char *id, struct problem *problem);
