/* http://yett.internal/: what a sandbox may know of its own terms. */
#pragma once

#include "proxy/exchange/transit.h"

bool self_page_wanted(const struct transit *t);
/* Fills in the exchange's reply with the page, or with a refusal. */
MUST_USE enum fault self_page_compose(struct exchange *x);
