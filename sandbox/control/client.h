/* Asking a sandbox's supervisor for something; sandbox/control/socket.h has the requests. */
#pragma once

#include "base/channel.h"
#include "sandbox/control/registry.h"

enum { SANDBOX_ANSWER_MS = 30 * 1000 };

enum sandbox_answer { SANDBOX_DONE, SANDBOX_UNREACHABLE, SANDBOX_REFUSED };

/* A blocking connection to the supervisor, or -1 if the sandbox is not running. */
int sandbox_connect(const struct registry_entry *, struct problem *);
/* Takes the reference to `request`. `fd` may be NULL; it gets the answer's descriptor.
 * With SANDBOX_DONE, the problem is a notice for the user, or empty. */
enum sandbox_answer sandbox_ask(int connection, json_t *request, int *fd, struct problem *);
/* Finds the sandbox as registry_find does, connects and asks. */
enum sandbox_answer sandbox_request(const char *wanted, json_t *request, int *fd, struct problem *);
/* A descriptor that speaks the guest's protocol, or -1. */
int sandbox_open_guest(const char *wanted, struct problem *);
