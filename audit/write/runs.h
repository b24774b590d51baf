/* Where the records of runs go when no file is named: the folder "runs" of the state directory, or
 * a private one in /tmp for a user who cannot write there, such as a service account. */
#pragma once

#include "base/problem.h"

enum { AUDIT_RUNS_KEPT = 200 };

/* The folder, which may not exist yet. For free(); NULL on failure, as for the two below. */
char *audit_runs_directory(struct problem *);
/* A path for a new run's record. Makes the folder. */
char *audit_run_create(const char *id, struct problem *);
/* The newest record of the run with this id, or of any run if that is NULL. */
char *audit_run_find(const char *id, struct problem *);
/* Beside a record from audit_run_create, removes the oldest ones beyond AUDIT_RUNS_KEPT that no
 * sink has open. */
void audit_runs_prune(const char *record);
