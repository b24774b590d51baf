/* The virtual machine monitor. qemu.c has all that is particular to one. */
#pragma once

#include "base/problem.h"

#define VMM_TITLE "QEMU"
#define VMM_PRELOAD "/run/yett/vmm-files.so" /* Where it must find preload/vmm_files.c. */
#define VMM_MESSAGE_PREFIX "qemu"            /* Of the lines in which it reports an error. */

enum { VMM_THREADS = 64 }; /* With those of the jail's other processes, at most. */

/* The descriptors that it is started with, in order from 3. It writes the VM's console, and its own
 * errors, to standard output and standard error. */
enum vmm_descriptor {
    VMM_KERNEL,
    VMM_INITRD,
    VMM_KVM,
    VMM_GUEST_PORT,
    VMM_FILES_PORT,
    VMM_CONTROL_PORT,
    VMM_COMMANDS,
    VMM_MEMORY,
    VMM_DESCRIPTORS
};

struct machine {
    uint64_t memory_mebibytes;
    unsigned cpus;
    bool uses_kvm;
    uint64_t clock_khz;    /* Of the processor's time stamp counter. */
    bool restores;         /* It waits for vmm_load, with a private mapping of VMM_MEMORY. */
    char description[384]; /* All that must be the same for a restore, in words. */
};

MUST_USE bool vmm_find(struct problem *);
/* In a confined process with those descriptors. Returns only on failure. */
void vmm_execute(const struct machine *, struct problem *);

/* These block. `commands` is the other end of VMM_COMMANDS. The first two leave the VM stopped. The
 * state does not have the VM's memory. */
MUST_USE bool vmm_save(int commands, int state, struct problem *);
MUST_USE bool vmm_load(int commands, int state, struct problem *);
MUST_USE bool vmm_continue(int commands, struct problem *);
MUST_USE bool vmm_replace_guest_port(int commands, int socket, struct problem *);
