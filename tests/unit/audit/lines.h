/* Reading back what a log wrote. */
#pragma once

#include "unit.h"

#include <jansson.h>

/* Fails the test unless the line is strict JSON. The caller owns the result. */
json_t *strict_json(struct slice line);
