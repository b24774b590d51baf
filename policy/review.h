#pragma once

#include "policy/policy.h"

/* Appends a line for each rule that another shadows and for each dangerous setting, in the form of
 * the policy's own `warnings`, which it does not repeat. */
void policy_review(const struct policy *, struct buf *out);
