/* The folders in which yett keeps things for the calling user. Each is made if it is missing, and
 * is that user's alone. The results are for free(), and NULL on failure. */
#pragma once

#include "base/problem.h"

/* $XDG_DATA_HOME/yett, else ~/.local/share/yett, else "data" in systemd's $STATE_DIRECTORY. A user
 * who can write none of them gets /tmp/yett-data-UID. */
char *user_data_directory(struct problem *);
/* $XDG_RUNTIME_DIR/yett, else /tmp/yett-sockets-UID. */
char *user_socket_directory(struct problem *);
/* /tmp/yett-PURPOSE-UID. Anyone could have made it first, so its owner and mode are checked. */
char *user_temporary_directory(const char *purpose, struct problem *);
