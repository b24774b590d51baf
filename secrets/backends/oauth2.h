/* The token endpoint of RFC 6749, which Google's logins use too. */
#pragma once

#include "secrets/backends/call.h"

/* A POST of the form, which is freed. Its answer goes to oauth2_take_token. */
struct call oauth2_call(struct job *job, const char *service, struct slice url, struct buf *form);
/* Ends the job, with the access token or the error. */
void oauth2_take_token(struct job *job, const struct answer *answer);
/* The Authorization of a client. */
struct slice oauth2_basic(struct job *job, struct slice id, struct slice secret);
