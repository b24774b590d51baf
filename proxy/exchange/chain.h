/* Runs each stage of an exchange through the filters that take part in it. A fault that these
 * return has been entered in the exchange's reply. */
#pragma once

#include "proxy/filter/filter.h"

enum direction { TOWARD_ORIGIN, TOWARD_CLIENT };

MUST_USE enum fault chain_open(struct exchange *);
/* These two go before and after a change of the exchange's policy and decision. They close and
 * open every filter but those marked `survives_reload`. */
void chain_suspend(struct exchange *);
MUST_USE enum fault chain_reopen(struct exchange *);
/* These two go before and after such a change while it is relaying. The first changes nothing. */
bool chain_can_replace_policy(const struct exchange *);
void chain_policy_replaced(struct exchange *);
/* Both go on from where they last stopped. */
enum step chain_admit(struct exchange *);
enum step chain_inspect(struct exchange *);
MUST_USE enum fault chain_inject(struct exchange *, struct http_head *outgoing,
                                 const struct verified_peer *);
MUST_USE enum fault chain_response_head(struct exchange *, struct http_head *);
MUST_USE enum fault chain_data(struct exchange *, enum direction, struct slice *bytes, bool last);
MUST_USE enum fault chain_trailers(struct exchange *, enum direction, struct http_fields *trailers);
MUST_USE enum fault chain_tunnel_upload(struct exchange *, size_t count);
void chain_close(struct exchange *);
