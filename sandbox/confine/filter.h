/* The sandbox's seccomp filter: the program compiled from calls.h, with an action for each kind. */
#pragma once

#include "sandbox/confine/calls.h"
#include "sandbox/confine/confine.h"

/* Both need no_new_privs or CAP_SYS_ADMIN. confine.h describes the listener. */
MUST_USE bool filter_install(const struct confine_options *, int *listener, struct problem *);
MUST_USE bool filter_install_modes_only(int *listener, struct problem *);

/* `abi` is an AUDIT_ARCH value. NULL for a call that the table does not have. */
const struct call *filter_find_call(uint32_t abi, int number);
