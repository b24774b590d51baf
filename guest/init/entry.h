/* Writes the records of a file operation to standard output. All set errno. */
#pragma once

#include "base/problem.h"
#include "guest/record.h"

MUST_USE bool record_write(const struct guest_record *, struct problem *);
/* Describes the file at `path`, under the name `shown`. */
MUST_USE bool entry_write(const struct guest_request *, enum guest_record_kind, const char *path,
                          const char *shown, struct problem *);
/* Drops "." and doubled slashes, and follows no link. */
MUST_USE bool path_make_absolute(const char *path, struct buf *absolute, struct problem *);
