#pragma once

#include "guest/protocol.h"

/* `command` is 0 if it has ended, and then only GUEST_REACH_GROUP reaches anyone. */
void signal_command(pid_t command, int number, enum guest_reach);
