/* What a sandbox has used, for its `resource` events. */
#pragma once

#include "audit/write/log.h"
#include "sandbox/limits/cgroup.h"

/* Sums the processes in the sandbox's /proc, with the children that they have waited for. */
void usage_read_processes(int proc, struct resource_usage *);
/* `netfilter` is the sandbox's socket of that name. */
void usage_record(const struct resource_usage *, int netfilter, struct audit_log *,
                  const char *sandbox);
