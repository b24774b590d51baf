/* Waits and lifetimes use the steady clock, which no change of the date moves. */
#pragma once

#include "base/slice.h"

enum { RFC3339_BYTES = sizeof "2026-01-02T03:04:05.678Z" - 1 };

int64_t clock_us(void);
int64_t clock_ms(void);
int64_t clock_wall_ms(void); /* Since 1970: only for what leaves the process. */

void rfc3339_format(int64_t wall_ms, char out[RFC3339_BYTES]);    /* UTC; writes no NUL. */
MUST_USE bool rfc3339_parse(struct slice text, int64_t *wall_ms); /* Any offset and fraction. */
