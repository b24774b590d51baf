/* The token ids that have been revoked, and when. A revocation voids the id's tokens that were
 * issued until then, so the id can be minted again. Any thread may use the set. */
#pragma once

#include "base/problem.h"
#include "base/slice.h"

struct revocations;

struct revocations *revocations_new(void);
void revocations_free(struct revocations *set);

/* True if this is news. One that cannot be kept for want of memory ends the program. */
bool revocations_add(struct revocations *set, struct slice id, int64_t revoked_wall_ms);
/* The same for each line of a revocation file (proxy/revocation_file.h). True if any was news. */
bool revocations_add_lines(struct revocations *set, struct slice lines);
bool revocations_void(struct revocations *set, struct slice id, int64_t issued_wall_ms);
/* Drops those that can void no token that is still to expire. Both clocks must agree, so
 * that a wall clock which jumps ahead and back brings no token back. */
void revocations_forget_old(struct revocations *set, int64_t now_ms, int64_t wall_ms);

/* Set while the policy has a store whose revocations have never been read to their end. */
void revocations_set_unread(struct revocations *set, bool unread);
bool revocations_unread(const struct revocations *set);
