/* What the method and URL of a request to a model's API say of it. */
#pragma once

#include "base/url.h"
#include "http/message.h"

enum llm_route {
    ROUTE_FREE,       /* Runs no model: files, counting tokens, reading back. */
    ROUTE_READ,       /* Has no body and is not known. Charged only if its reply has counts. */
    ROUTE_CHAT,       /* A call whose stream has counts only if it asks for them. */
    ROUTE_CALL,       /* Any other that generates text. */
    ROUTE_INPUT_ONLY, /* Embeddings. */
    ROUTE_UNKNOWN,    /* Has a body and is not known, so it is taken for a call. */
    ROUTE_SOCKET,     /* A WebSocket whose messages yett can read. */
    ROUTE_UNSEEN,     /* Spends where no reply shows it: batches, tuning, other WebSockets. */
};

enum llm_route llm_route(const struct http_head *request, const struct url *url, struct arena *);

static inline bool llm_route_spends(enum llm_route route)
{
    return route != ROUTE_FREE && route != ROUTE_READ;
}

/* Whether it has a Google field mask, which can take some of the counts out of the reply. */
bool llm_masks_reply(const struct http_head *request, const struct url *url);

/* The model that the path names, as Gemini's, Azure's and Bedrock's do; else empty. */
struct slice llm_path_model(struct slice path, struct arena *arena);

/* The value of `model`, if the query has it exactly once; else empty. */
struct slice llm_query_model(struct slice query, struct arena *arena);
