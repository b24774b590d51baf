/* How a plan is confined. */
#pragma once

#include "sandbox/plan.h"

/* Calls confine_sandbox (see confine/confine.h) with the options that the plan asks for. */
MUST_USE bool confinement_apply(const struct plan *, int *listener, struct problem *);
