/* Amounts as people write them, in a policy or in a flag. */
#pragma once

#include "base/slice.h"

/* "300s", "5m", "1h30m", "1.5h", "250ms", "1d", "2 hours"; a bare number is seconds. */
MUST_USE bool duration_parse(struct slice text, int64_t *ms);
/* "512m", "512MB" and "512MiB" are all 512 * 2^20; a bare number is bytes. */
MUST_USE bool size_parse(struct slice text, uint64_t *bytes);
/* "60/min", "10/s", "100/5m". Both results are above 0. */
MUST_USE bool rate_parse(struct slice text, uint64_t *count, int64_t *period_ms);
/* "5", "0.25", "2_000_000", "1e6". No sign. */
MUST_USE bool decimal_parse(struct slice text, double *value);
