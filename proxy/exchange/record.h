/* A transit's audit events and metrics. */
#pragma once

#include "proxy/exchange/transit.h"

void record_open(struct transit *t); /* For one that has lasted, in case the gateway dies. */
void record_end(struct transit *t);
