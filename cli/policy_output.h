/* What the commands that read a policy print about it. */
#pragma once

#include "base/slice.h"

/* Errors and warnings begin with FILE:LINE:COLUMN and nothing else, so that editors find them. */
void print_policy_lines(struct slice lines);
