/* The dates that each sandbox's metadata has shown, so that the files which it then fetches need no
 * second request. All threads share one table of fixed size, where a date may replace any other. */
#pragma once

#include "base/slice.h"

enum { DATES_KEPT = 256 * 1024, DATE_LIFETIME_MS = 10 * 60 * 1000 };

/* `scope` is a table_hash of the sandbox, the registry and the package. */
void dates_remember(uint64_t scope, struct slice release, int64_t published_ms);
MUST_USE bool dates_recall(uint64_t scope, struct slice release, int64_t *published_ms);
