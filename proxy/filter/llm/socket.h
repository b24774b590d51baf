/* `models` and `meter` on OpenAI's Responses and Realtime WebSockets, where each response is a
 * call. The bytes pass unchanged, and a fault cuts the connection. */
#pragma once

#include "proxy/filter/exchange.h"

enum { SOCKET_MAX_CALLS = 32 };            /* That have not ended. */
enum { SOCKET_PROMPT_STRING_BYTES = MIB }; /* A longer string is left out of a recorded prompt. */

struct llm_socket;

struct llm_socket *llm_socket_new(struct exchange *x); /* In the arena; NULL without memory. */
MUST_USE enum fault llm_socket_admit(struct llm_socket *, struct exchange *x);
MUST_USE enum fault llm_socket_response_head(struct llm_socket *, struct exchange *x,
                                             const struct http_head *head);
MUST_USE enum fault llm_socket_from_client(struct llm_socket *, struct exchange *x, struct slice);
MUST_USE enum fault llm_socket_from_origin(struct llm_socket *, struct exchange *x, struct slice);
/* Charges an estimate for each call that has not ended. */
void llm_socket_close(struct llm_socket *, struct exchange *x);
