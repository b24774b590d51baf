/* What is said to a parent proxy, and which hosts go through it. No I/O. */
#pragma once

#include "base/fault.h"
#include "policy/policy.h"

/* A name or an address that means "this machine" is not handed to a parent, where it would mean
 * another and escape the guard. A policy that forwards to a remote gateway leaves all to that. */
bool parent_carries(const struct policy *policy, const struct host *host);

/* The value of Proxy-Authorization; nothing if there is no login. */
void parent_write_authorization(const struct parent_proxy_spec *parent, struct slice password,
                                struct buf *out);
void parent_write_connect(const struct host *host, uint16_t port, struct slice authorization,
                          struct buf *out);

enum parent_answer { PARENT_INCOMPLETE, PARENT_MALFORMED, PARENT_ANSWERED };
/* Takes the final head of the answer to a CONNECT, and any 1xx before it, off `input`. */
enum parent_answer parent_take_answer(struct slice *input, unsigned *status);
