#include "api/fleet/broadcast.h"

#include "api/fleet/state.h"

struct question {
    struct broadcast *broadcast;
    char node[NODE_ID_BYTES + 1];
    bool is_open;
    struct api_wait connected;
    struct http_stream *stream;
    unsigned status;
    struct buf body;
};

/* It has its own copy of the request, and runs to its end even if the caller leaves. */
struct broadcast {
    struct link link;
    struct fleet *fleet;
    struct arena arena;
    struct http_head head;
    struct timer deadline; /* Also due at once when the last answer has come. */
    struct link waits;
    json_t *answers;
    struct problem failure;
    size_t count, open;
    struct question questions[];
};

/* `why` is NULL if it was answered. */
static void close_question(struct question *question, const char *why)
{
    struct broadcast *broadcast = question->broadcast;
    if (!question->is_open)
        return;
    question->is_open = false;
    if (why)
        node_describe_silence(broadcast->fleet, question->node, why, &broadcast->failure);
    list_remove(&question->connected.link);
    if (question->stream)
        http_stream_release(question->stream);
    buf_free(&question->body);
    if (--broadcast->open == 0)
        timer_start(&broadcast->deadline, 0);
}

static void finish(void *owner)
{
    struct broadcast *broadcast = owner;
    for (size_t i = 0; i < broadcast->count; i++)
        close_question(&broadcast->questions[i], "it took too long");
    timer_stop(&broadcast->deadline);
    list_remove(&broadcast->link);
    broadcast->fleet->broadcast_count--;
    api_waits_call(&broadcast->waits, broadcast->answers,
                   *broadcast->failure.text ? broadcast->failure.text : NULL);
    json_decref(broadcast->answers);
    arena_free(&broadcast->arena);
    free(broadcast);
}

static void on_head(void *question, struct http_head *head)
{
    ((struct question *)question)->status = head->status;
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct question *question = owner;
    if (bytes.len > BROADCAST_ANSWER_BYTES - question->body.len)
        close_question(question, "its answer is too large");
    else
        buf_add(&question->body, bytes);
    return bytes.len;
}

static void on_end(void *owner, UNUSED struct http_fields *trailers)
{
    struct question *question = owner;
    json_auto_t *answer = json_loads(buf_text(&question->body), 0, NULL);
    bool usable = question->status == 200 && answer;
    if (usable)
        json_object_set(question->broadcast->answers, question->node, answer);
    close_question(question, usable ? NULL : json_text(answer, "message"));
}

static void on_drain(UNUSED void *question)
{
}

static void on_failure(void *question, const struct http_failure *failure)
{
    close_question(question, failure->why ? failure->why : fault_name(failure->fault));
}

/* False if there is no idle connection. */
static bool ask(struct question *question, struct fleet_node *node)
{
    static const struct http_stream_handler handler = {on_head, on_data, on_end, on_drain,
                                                       on_failure};
    struct broadcast *broadcast = question->broadcast;
    question->stream = node ? peer_take(node) : NULL;
    if (!question->stream)
        return false;
    forward_mark(broadcast->fleet, node->id, true, SLICE(""), &broadcast->head.fields,
                 &broadcast->arena);
    http_stream_set_owner(question->stream, &handler, question);
    http_stream_send_head(question->stream, &broadcast->head);
    http_stream_send_end(question->stream, NULL);
    return true;
}

static void on_connected(void *owner, UNUSED json_t *result, const char *failure)
{
    struct question *question = owner;
    if (failure || !ask(question, node_find(question->broadcast->fleet, question->node)))
        close_question(question, failure ? failure : "it closed the connection");
}

static void copy_request(struct broadcast *broadcast, const struct api_request *r)
{
    struct arena *arena = &broadcast->arena;
    struct slice authority = r->head->authority.len ? r->head->authority : SLICE("localhost");
    /* An answer to HEAD would have no body, and GET is signed alike. */
    broadcast->head = (struct http_head){
        api_method_is(r, "HEAD") ? SLICE("GET") : arena_copy(arena, r->head->method),
        SLICE("https"), arena_copy(arena, authority), arena_copy(arena, r->head->target)};
    for (const char *const *name =
             NAMES("X-API-Key", "Authorization", "E2b-Sandbox-Id", "E2b-Sandbox-Port");
         *name; name++)
        if (api_header(r, *name).len)
            http_field_add(&broadcast->head.fields, arena, slice_of(*name),
                           arena_copy(arena, api_header(r, *name)));
}

void fleet_broadcast(struct api_request *r, const json_t *nodes, struct api_wait *wait)
{
    struct fleet *fleet = r->api->fleet;
    struct broadcast *broadcast =
        must_calloc(1, sizeof *broadcast + fleet->nodes.count * sizeof *broadcast->questions);
    *broadcast = (struct broadcast){.fleet = fleet, .answers = must_have(json_object())};
    list_append(&fleet->broadcasts, &broadcast->link);
    list_append(&broadcast->waits, &wait->link);
    timer_init(&broadcast->deadline, fleet->api->loop, finish, broadcast);
    copy_request(broadcast, r);
    bool refused = ++fleet->broadcast_count > BROADCASTS_AT_ONCE;
    if (refused)
        problem_set(&broadcast->failure,
                    "this node is asking the others %d things already; try again",
                    BROADCASTS_AT_ONCE);
    for (struct fleet_node *node = NULL; !refused && (node = node_next(fleet, node));) {
        if (nodes && !json_object_get(nodes, node->id))
            continue;
        struct question *question = &broadcast->questions[broadcast->count++];
        *question = (struct question){broadcast, .is_open = true,
                                      .connected = {.done = on_connected, .owner = question}};
        memcpy(question->node, node->id, sizeof question->node);
        broadcast->open++;
        if (!ask(question, node))
            peer_connect(node, &question->connected);
    }
    timer_start(&broadcast->deadline, broadcast->open ? BROADCAST_MS : 0);
}

void broadcasts_close(struct fleet *fleet)
{
    for (struct link *link; (link = list_pop(&fleet->broadcasts));)
        finish(CONTAINER_OF(link, struct broadcast, link));
}
