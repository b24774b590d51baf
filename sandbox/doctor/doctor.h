/* What this host gives a sandbox, found by trying it, for `yett doctor`. */
#pragma once

#include "base/problem.h"
#include "policy/spec/sandbox.h"

enum support {
    SUPPORT_MISSING, /* No sandbox will start. */
    SUPPORT_LIMITED, /* Some option will not work. */
    SUPPORT_FULL,
};

/* `detail` has the fix for what is not fully there. */
typedef void doctor_callback(void *owner, const char *feature, enum support, const char *detail);

/* Forks, and may move the caller to another cgroup (see cgroup_place_find). */
void doctor_check_host(struct microvm_spec, doctor_callback *, void *owner);
