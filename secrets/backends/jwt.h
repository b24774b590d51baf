/* JSON Web Tokens, for logging in with a private key. */
#pragma once

#include "secrets/job.h"

/* Signs the claims, a JSON object, with RS256, and frees them. The token lives in the job's arena.
 * `key_id` may be empty. Ends the job if it fails. */
MUST_USE bool jwt_sign(struct job *job, struct slice key_pem, struct slice key_id,
                       struct buf *claims, struct slice *token);
/* Adds `iat` and `exp`, in seconds from now. */
void jwt_add_times(struct buf *claims, int64_t issued_s, int64_t expires_s);
