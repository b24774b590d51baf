/* `yett watch --web`: the replay page, live, on a loopback address. Beneath /SECRET/ it serves:
 *
 *   GET   (nothing)                          The page.
 *   GET   data?since=EVENTS                  The sandboxes, the questions, and the rows if there
 *                                            are more events than that (audit/read/report.h).
 *   POST  answer?sandbox=&id=&answer=        204, or 409 with the reason. */
#pragma once

#include "base/address.h"
#include "cli/watch/watched.h"

enum {
    WEB_CONNECTIONS = 64, /* Past this, the oldest that has not shown the secret is closed. */
    WEB_HEAD_MS = 10 * 1000,
    WEB_IDLE_MS = 60 * 1000,
    WEB_SECRET_BYTES = 24,
};

/* Prints the page's address, and serves until `signals` (a signalfd) is readable. */
MUST_USE bool watch_on_web(struct watched *, const struct endpoint *at, int signals,
                           struct problem *);
