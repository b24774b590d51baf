/* Which audit file a command that reads one was given. */
#pragma once

#include "cli/command.h"

#define RUN_FLAG                                                                                   \
    {                                                                                              \
        "run", "ID", "Read the record of the latest run with this id"                              \
    }

/* Its one word, or the record of the run that RUN_FLAG names, or of the latest run. For free().
 * NULL once it has said what is wrong; the status is then EXIT_BAD_INPUT. */
char *record_path(const struct arguments *arguments);
