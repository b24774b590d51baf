/* http://yett.internal/: what a sandbox may know of its own rules and budget. */
#pragma once

#include "proxy/filter/exchange.h"

bool self_page_wanted(const struct exchange *x);
/* Fills in the exchange's reply with the page, or with a refusal. */
MUST_USE enum fault self_page_compose(struct exchange *x);
