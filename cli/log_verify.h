/* `yett log --verify`. */
#pragma once

#include "cli/command.h"

int log_verify(const struct arguments *arguments); /* Returns the status to exit with. */
