/* The part of a plan that --image and --user decide. */
#pragma once

#include "sandbox/plan.h"

/* Opens the image, and chooses the ids. */
MUST_USE bool plan_choose_system(struct plan *, struct problem *);
/* Once the plan has the caller's command and its shares: adds what the image asks for. */
MUST_USE bool plan_apply_image(struct plan *, struct problem *);
