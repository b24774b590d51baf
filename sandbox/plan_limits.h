/* A sandbox's limits, from its spec, its profile and the host. */
#pragma once

#include "policy/spec/sandbox.h"

struct sandbox_limits plan_limits_asked(const struct sandbox_spec *); /* These must be enforced. */
struct sandbox_limits plan_limits_of(const struct sandbox_spec *);    /* The same, with defaults. */
