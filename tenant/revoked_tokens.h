/* The token ids that have been revoked, and when. A revocation voids the id's tokens that were
 * issued until then, so the id can be minted again. Any thread may use the set. */
#pragma once

#include "base/problem.h"
#include "base/slice.h"

struct revoked_tokens;

struct revoked_tokens *revoked_tokens_new(void);
void revoked_tokens_free(struct revoked_tokens *set);

/* True if the set changed. Ends the program if memory runs out. */
bool revoked_tokens_add(struct revoked_tokens *set, struct slice id, int64_t revoked_wall_ms);
/* The same for each line of a revocation file (tenant/revoked_file.h). True if any was new. */
bool revoked_tokens_add_lines(struct revoked_tokens *set, struct slice lines);
bool revoked_tokens_cover(struct revoked_tokens *set, struct slice id, int64_t issued_wall_ms);
/* Drops those that can void no token that is still to expire. Both clocks must agree, so
 * that a wall clock which jumps ahead and back brings no token back. */
void revoked_tokens_forget_old(struct revoked_tokens *set, int64_t now_ms, int64_t wall_ms);

/* Set while the policy has a store whose revocations have never been read to their end. */
void revoked_tokens_set_unread(struct revoked_tokens *set, bool unread);
bool revoked_tokens_unread(const struct revoked_tokens *set);
