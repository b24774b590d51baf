/* `yett api`. The calling process starts two others and stays as their parent:
 *
 *   the gateway's keeper   holds the CA key and the backends' logins, as under `yett serve`
 *   the API process        serves HTTP, and holds neither
 *
 * It then forks a supervisor for each sandbox (launcher.c), which costs little because it is small.
 * Supervisors outlive all three. */
#pragma once

#include "policy/policy.h"

/* Takes the policy, and borrows the source that it was compiled from. Says what goes wrong, and
 * returns the status to exit with. It also returns in the processes that it has forked. */
int api_service_run(struct policy_source *, const struct policy *, struct endpoint listen);
