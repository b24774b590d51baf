/* Gives the other filters a response that they can read (exchange.plain_response). */
#pragma once

#include "proxy/filter/filter.h"

extern const struct filter decode_filter;
