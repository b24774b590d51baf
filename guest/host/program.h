#pragma once

#include "base/slice.h"

/* The guest: a static executable, built from guest/init/. It refuses to run but as PID 1. */
struct slice guest_program(void);
struct slice vm_program(void); /* The same for guest/vm/. */
