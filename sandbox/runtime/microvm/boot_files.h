/* What only a boot needs, and a restore does not. These are for the jail's init. */
#pragma once

#include "sandbox/plan.h"

/* The plan's runtime_files. The first two are from kernel_open. */
enum { FILE_KERNEL, FILE_MODULES, FILE_KVM };

/* Makes the kernel and the initial RAM disk, as files in memory. The VMM gets these copies, so that
 * it cannot reach the cache that other sandboxes boot from. */
MUST_USE bool boot_files_make(const struct plan *, int *kernel, int *initrd, struct problem *);
uint64_t boot_measure_clock_khz(void); /* Of the processor's time stamp counter. */
