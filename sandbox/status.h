/* The exit statuses of `yett run` that are not the command's own. */
#pragma once

enum {
    STATUS_TIMEOUT = 124,
    STATUS_OWN_FAILURE = 125,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNAL_BASE = 128,
};
