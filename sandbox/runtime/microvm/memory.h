/* Copies a stopped VM's memory into a file of the same size, which is all holes at first. Both set
 * errno. */
#pragma once

#include "base/common.h"

#include <sys/types.h>

/* From the file that the VMM has mapped. Pages that the VM never touched stay holes. */
MUST_USE bool memory_copy_file(int from, int to);
/* After that, if the mapping is private: the pages that have been written since it was made. `path`
 * is the mapped file's, or the end of that. The caller must have the right to trace the VMM. */
MUST_USE bool memory_copy_written(pid_t vmm, const char *path, uint64_t bytes, int to);
