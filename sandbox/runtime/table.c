#include "sandbox/runtime.h"

#define DECLARE(constant, name) extern const struct runtime runtime_##name;
SANDBOX_RUNTIMES(DECLARE)

#define ADDRESS(constant, name) &runtime_##name,
const struct runtime *const runtimes[] = {SANDBOX_RUNTIMES(ADDRESS) NULL};
