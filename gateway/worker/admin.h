/* The admin listeners: /healthz, /readyz and /metrics. Nothing here changes any state. */
#pragma once

#include "base/loop.h"
#include "proxy/metrics.h"

enum { ADMIN_CONNECTIONS = 64, ADMIN_HEAD_MS = 10 * 1000, ADMIN_IDLE_MS = 120 * 1000 };

struct admin_status {
    struct metrics total;
    struct metrics_gauges gauges;
    const char *unready; /* Why new work should go elsewhere; or NULL. */
};

/* Fills in a zeroed status. */
typedef void admin_status_reader(void *owner, struct admin_status *status);

struct admin;

struct admin *admin_new(struct loop *loop, admin_status_reader *read_status, void *owner);
void admin_listen(struct admin *admin, int fd); /* Takes the descriptor. */
void admin_free(struct admin *admin);           /* Runs the loop until its connections are gone. */
