/* The jail's init, under a microVM. It starts the file server and the VMM, each confined as a
 * workload is, and stays to save the VM and to tell the supervisor why it ended. */
#pragma once

#include "sandbox/plan.h"
#include "sandbox/runtime/microvm/vmm.h"

/* Returns only with the reason for the VM's end. */
void monitor_run(const struct plan *, struct machine, int init_socket, int channel,
                 struct problem *);
