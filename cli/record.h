/* Which audit file a command that reads one was given. */
#pragma once

#include "audit/read/reader.h"
#include "cli/command.h"

#define RUN_FLAG                                                                                   \
    {                                                                                              \
        "run", "ID", "Read the record of the latest run with this id"                              \
    }

/* Its one word, or the record of the run that RUN_FLAG names, or of the latest run. For free().
 * NULL once it has said what is wrong; the status is then EXIT_BAD_INPUT. */
char *record_path(const struct arguments *arguments);
/* Reads to the end, and shows only the events of --sandbox if that is given. Fails if it has none.
 */
MUST_USE bool record_read(const struct arguments *arguments, const char *path,
                          const struct audit_reading *, struct problem *);
