/* A request as its origin will read it, for the filters that must look inside. Those that refuse do
 * so with exchange_refuse, and name `rule_key` as the part of the policy that needed to look. */
#pragma once

#include "proxy/filter/exchange.h"
#include "proxy/filter/json_scan.h"

/* The most that any origin might make of a path: unescaped, in lower case, with no dot segments,
 * parameters, backslashes, or doubled or final slashes. It is for restricting, never for allowing.
 */
struct slice request_loose_path(struct arena *arena, struct slice path);

static inline bool request_has_body(const struct http_head *request)
{
    return request->body == BODY_STREAMED || (request->body == BODY_SIZED && request->length);
}

bool request_is_compressed(const struct http_head *request);
/* The Content-Type without parameters. Empty if there are several, or the charset is not UTF-8. */
struct slice request_media_type(const struct http_head *request);
bool request_is_labelled_json(const struct http_head *request);
void request_form_decode(struct buf *out, struct slice text); /* Percent escapes, and '+'. */

/* The body, once it is all held: `x->held`, or `storage` if it had to be decompressed. */
MUST_USE enum fault request_body(struct exchange *x, const char *rule_key, struct buf *storage,
                                 struct slice *body);
/* Scans a body strictly. */
MUST_USE enum fault request_scan(struct exchange *x, const char *rule_key, struct slice body,
                                 struct json_scan_terms terms);
/* The same with nothing to watch: it checks the body, and the keys of its top level. */
MUST_USE enum fault request_check_json(struct exchange *x, const char *rule_key, struct slice body);
/* request_body and request_scan, for a filter that needs no more of the body. */
MUST_USE enum fault request_scan_held(struct exchange *x, const char *rule_key,
                                      struct json_scan_terms terms);

/* `why` completes "the body ...". */
enum fault request_unreadable(struct exchange *x, const char *rule_key, const char *why);
