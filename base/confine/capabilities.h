/* The calling thread's capabilities. A mask has bit N for capability N. All of these set errno. */
#pragma once

#include "base/common.h"

#define CAPABILITY(name) (UINT64_C(1) << (name))

/* Keeps only those in the mask, as effective and permitted. */
MUST_USE bool capabilities_keep(uint64_t mask);
/* Limits what any later program can gain to the mask. Needs CAP_SETPCAP. */
MUST_USE bool capabilities_bound(uint64_t mask);
/* Sets no_new_privs: setuid bits and file capabilities give nothing from now on. */
MUST_USE bool capabilities_forbid_gain(void);
