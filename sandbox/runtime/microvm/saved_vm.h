/* A microVM's memory and devices, as files in the sandbox's root (VM_SAVED_DIRECTORY). They are
 * there only while a snapshot is made, so they become part of its image. */
#pragma once

#include "sandbox/plan.h"
#include "sandbox/runtime/microvm/vmm.h"

/* On the host: whether the image has memory that was saved with its topmost files. */
bool saved_vm_is_in(const struct image *);

/* These are for the jail's init. Stops the VM. `memory` is the file that the VMM has mapped. */
MUST_USE bool saved_vm_write(const struct machine *, pid_t vmm, int commands, int memory,
                             struct problem *);
/* Opens the two files for reading, if they are of such a machine. */
MUST_USE bool saved_vm_open(const struct machine *, int *memory, int *state, struct problem *);
/* The names that the sandbox had looked up. An address depends only on its name, so a new gateway
 * knows the old addresses again once it has been asked for those names, if its policy has them. */
MUST_USE bool saved_vm_write_names(struct slice names, struct problem *);
/* If the network has not opened yet, a child process waits for that, and this returns at once. */
void saved_vm_look_up_names(bool opens_later);
void saved_vm_remove(void);
