/* OpenSSH refuses to start if a file that its configuration includes belongs to neither root nor
 * the user. In an ordinary user's sandbox, root's files belong to nobody. */
#pragma once

#include "base/problem.h"

/* In the init, while the root is writable: shows the sandbox's own copies of the host's files. */
MUST_USE bool ssh_config_copy_includes(struct problem *);
