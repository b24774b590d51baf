/* The files that yett writes into a sandbox, before its root is made read-only. */
#pragma once

#include "sandbox/fs/account.h"
#include "sandbox/net/network.h"

/* The first, where a sandbox has it, is shown in place of the second. */
#define SETTINGS_BOOT_ID SANDBOX_OWN_DIRECTORY "/boot_id"
#define KERNEL_BOOT_ID "/proc/sys/kernel/random/boot_id"

#define SETTINGS_RESOLVER "nameserver " NETWORK_GATEWAY_V4 "\noptions edns0\n"
#define SETTINGS_HOSTS                                                                             \
    "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"                              \
    "127.0.1.1 " SANDBOX_USER "\n::1 " SANDBOX_USER "\n"

/* Its name, resolver, hosts and users, and the trust stores of ca/truststore/trust.h where programs
 * look for them. Finds the account on the way. */
MUST_USE bool settings_write(const struct plan *, struct slice system_roots, struct slice own,
                             struct account *, struct problem *);
/* A lease that the policy hands in as a file. */
MUST_USE bool settings_write_lease(const struct plan *, const struct account *, const char *path,
                                   struct slice content, struct problem *);
