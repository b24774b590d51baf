/* The libraries of sandbox/preload/, which yett carries as bytes. */
#pragma once

#include "base/problem.h"

/* Writes the one that was built from NAME.c, given as "NAME.so". */
MUST_USE bool preload_write(const char *name, const char *path, struct problem *);
