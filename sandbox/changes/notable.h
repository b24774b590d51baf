/* Files that a program on the host acts on by itself, such as .envrc or an editor's tasks. A
 * sandbox may change them like any other, so the user is told when it has. */
#pragma once

#include "sandbox/changes/list.h"

/* Each names them on standard error, if there are any. */
void notable_report(const struct change_list *);
/* For a directory that was written through: those at its top whose inode has changed since. */
void notable_report_written(const char *directory, uint64_t since_ns);
