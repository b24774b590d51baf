#include "api/fleet/survey.h"

#include "api/fleet/state.h"

struct question {
    struct survey *survey;
    char node[NODE_ID_BYTES + 1];
    bool is_open;
    struct api_wait connected;
    struct http_stream *stream;
    unsigned status;
    struct buf body;
};

/* It has its own copy of the request, and runs to its end even if the caller leaves. */
struct survey {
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
    struct survey *survey = question->survey;
    if (!question->is_open)
        return;
    question->is_open = false;
    if (why)
        node_describe_silence(survey->fleet, question->node, why, &survey->failure);
    list_remove(&question->connected.link);
    if (question->stream)
        http_stream_release(question->stream);
    buf_free(&question->body);
    if (--survey->open == 0)
        timer_start(&survey->deadline, 0);
}

static void finish(void *owner)
{
    struct survey *survey = owner;
    for (size_t i = 0; i < survey->count; i++)
        close_question(&survey->questions[i], "it took too long");
    timer_stop(&survey->deadline);
    list_remove(&survey->link);
    survey->fleet->survey_count--;
    api_waits_call(&survey->waits, survey->answers,
                   *survey->failure.text ? survey->failure.text : NULL);
    json_decref(survey->answers);
    arena_free(&survey->arena);
    free(survey);
}

static void on_head(void *question, struct http_head *head)
{
    ((struct question *)question)->status = head->status;
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct question *question = owner;
    if (bytes.len > SURVEY_ANSWER_BYTES - question->body.len)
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
        json_object_set(question->survey->answers, question->node, answer);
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
    struct survey *survey = question->survey;
    question->stream = node ? peer_take(node) : NULL;
    if (!question->stream)
        return false;
    forward_mark(survey->fleet, node->id, true, SLICE(""), &survey->head.fields, &survey->arena);
    http_stream_set_owner(question->stream, &handler, question);
    http_stream_send_head(question->stream, &survey->head);
    http_stream_send_end(question->stream, NULL);
    return true;
}

static void on_connected(void *owner, UNUSED json_t *result, const char *failure)
{
    struct question *question = owner;
    if (failure || !ask(question, node_find(question->survey->fleet, question->node)))
        close_question(question, failure ? failure : "it closed the connection");
}

static void copy_request(struct survey *survey, const struct api_request *r)
{
    struct arena *arena = &survey->arena;
    struct slice authority = r->head->authority.len ? r->head->authority : SLICE("localhost");
    /* An answer to HEAD would have no body, and GET is signed alike. */
    survey->head = (struct http_head){
        api_method_is(r, "HEAD") ? SLICE("GET") : arena_copy(arena, r->head->method),
        SLICE("https"), arena_copy(arena, authority), arena_copy(arena, r->head->target)};
    for (const char *const *name =
             NAMES("X-API-Key", "Authorization", "E2b-Sandbox-Id", "E2b-Sandbox-Port");
         *name; name++)
        if (api_header(r, *name).len)
            http_field_add(&survey->head.fields, arena, slice_of(*name),
                           arena_copy(arena, api_header(r, *name)));
}

void fleet_survey(struct api_request *r, const json_t *nodes, struct api_wait *wait)
{
    struct fleet *fleet = r->api->fleet;
    struct survey *survey =
        must_calloc(1, sizeof *survey + fleet->nodes.count * sizeof *survey->questions);
    *survey = (struct survey){.fleet = fleet, .answers = must_have(json_object())};
    list_append(&fleet->surveys, &survey->link);
    list_append(&survey->waits, &wait->link);
    timer_init(&survey->deadline, fleet->api->loop, finish, survey);
    copy_request(survey, r);
    bool refused = ++fleet->survey_count > SURVEYS_AT_ONCE;
    if (refused)
        problem_set(&survey->failure, "this node is asking the others %d things already; try again",
                    SURVEYS_AT_ONCE);
    for (struct fleet_node *node = NULL; !refused && (node = node_next(fleet, node));) {
        if (nodes && !json_object_get(nodes, node->id))
            continue;
        struct question *question = &survey->questions[survey->count++];
        *question = (struct question){survey, .is_open = true,
                                      .connected = {.done = on_connected, .owner = question}};
        memcpy(question->node, node->id, sizeof question->node);
        survey->open++;
        if (!ask(question, node))
            peer_connect(node, &question->connected);
    }
    timer_start(&survey->deadline, survey->open ? SURVEY_MS : 0);
}

void surveys_close(struct fleet *fleet)
{
    for (struct link *link; (link = list_pop(&fleet->surveys));)
        finish(CONTAINER_OF(link, struct survey, link));
}
