#pragma once

#include "base/slice.h"

/* The guest: a static executable, built from guest/init/. It refuses to run but as PID 1. */
struct slice guest_program(void);
struct slice vm_program(void); /* The same for guest/vm/. */

/* A file in memory to run the guest from, or -1 where such a file may not be run. */
int guest_file_create(void);
/* Writes the guest and seals the file, so that no sandbox can change it. Sets errno. */
MUST_USE bool guest_file_fill(int file);
