/* For a new process that must not hold what its parent has open. */
#pragma once

#include "base/common.h"

/* Closes all but the standard streams and those in `kept`, which it sorts. -1 is ignored. */
void descriptors_close_others(int *kept, size_t count);
/* Puts /dev/null in their place, so that whoever is at their other ends sees them close. */
void descriptors_drop_input_and_output(void);
