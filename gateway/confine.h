/* What is taken from the worker before it sees a byte of traffic. */
#pragma once

#include "base/problem.h"

/* No core dump, and no debugger or /proc reader of the same user. Every command that may hold a
 * key does this too, before it reads anything. */
MUST_USE bool confine_memory(struct problem *problem);

/* Whether the kernel can limit reading to the system's CA roots. If it cannot, confine_worker
 * forbids opening anything, so read the roots first. */
bool confine_has_landlock(void);

/* Drops all capabilities, then limits files with Landlock (if `landlock`) and system calls with
 * seccomp. The process has one thread; those that it starts afterwards inherit all of it. */
MUST_USE bool confine_worker(bool landlock, struct problem *problem);
