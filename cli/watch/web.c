#include "cli/watch/web.h"

#include "audit/read/page.h"
#include "audit/read/report.h"
#include "base/acceptor.h"
#include "base/encoding.h"
#include "base/net.h"
#include "cli/watch/questions.h"
#include "http/connection.h"

#include <openssl/crypto.h>

static const char PLAIN_TEXT[] = "text/plain; charset=utf-8";

struct web {
    struct watched *watched;
    struct audit_report *report;
    uint64_t events;
    struct buf prefix; /* "/SECRET/" */
    struct loop *loop;
    struct acceptor acceptor;
    struct timer poll;
    struct link unidentified, viewers; /* Connections, before and after they show the secret. */
    size_t connection_count;           /* Also those that are closing. */
};

struct visitor {
    struct link link;
    struct web *web;
    struct http_connection *connection;
};

static void respond(struct http_stream *stream, unsigned status, const char *type,
                    struct slice body)
{
    struct field fields[] = {
        {SLICE("Content-Type"), slice_of(type)},
        {SLICE("Cache-Control"), SLICE("no-store")},
        {SLICE("Content-Security-Policy"), SLICE("frame-ancestors 'none'")},
        {SLICE("Cross-Origin-Opener-Policy"), SLICE("same-origin")},
        {SLICE("Cross-Origin-Resource-Policy"), SLICE("same-origin")},
        {SLICE("Referrer-Policy"), SLICE("same-origin")},
        {SLICE("X-Content-Type-Options"), SLICE("nosniff")},
    };
    struct http_head head = {.status = status,
                             .body = status == 204 ? BODY_NONE : BODY_SIZED,
                             .length = body.len,
                             .fields = {fields, COUNT_OF(fields), COUNT_OF(fields)}};
    http_stream_send_head(stream, &head);
    http_stream_send_data(stream, body);
    http_stream_send_end(stream, NULL);
}

static void query_value(struct slice query, const char *name, struct buf *value)
{
    while (query.len) {
        struct slice pair = slice_take_item(&query, '&');
        if (slice_equal(slice_take_item(&pair, '='), slice_of(name))) {
            percent_decode(value, pair);
            return;
        }
    }
}

static json_t *describe_sandboxes(const struct watched *watched)
{
    json_t *all = json_array();
    LIST_EACH (link, &watched->sandboxes) {
        const struct watched_sandbox *sandbox = CONTAINER_OF(link, struct watched_sandbox, link);
        const struct registry_entry *entry = &sandbox->entry;
        json_array_append_new(all, json_pack("{ss ss sO* so}", "id", registry_text(entry, "id"),
                                             "state", registry_state(entry), "command",
                                             json_object_get(entry->state, "command"), "note",
                                             registry_string(slice_of(sandbox->note))));
    }
    return all;
}

static json_t *describe_question(const struct question *question)
{
    json_t *offered = json_array();
    for (size_t i = 0; i < ANSWER_COUNT; i++)
        if (question->offered[i])
            json_array_append_new(offered, json_string(answers[i].name));
    const struct registry_entry *entry = &question->sandbox->entry;
    return json_pack("{ss ss ss ss ss ss sI sI so}", "sandbox", entry->name, "name",
                     registry_text(entry, "id"), "id", question->id, "host", question->host.text,
                     "request", question->request, "rule", question->rule, "count",
                     (json_int_t)question->count, "seconds_left",
                     (json_int_t)question->seconds_left, "answers", offered);
}

static void serve_data(struct web *web, struct http_stream *stream, struct slice query)
{
    CLEANUP(questions_free) struct questions questions = {0};
    questions_refresh(&questions, web->watched);
    json_t *asked = json_array();
    for (size_t i = 0; i < questions.count; i++)
        json_array_append_new(asked, describe_question(&questions.at[i]));
    json_auto_t *state =
        must_have(json_pack("{so so sI}", "sandboxes", describe_sandboxes(web->watched),
                            "questions", asked, "question_count", (json_int_t)questions.total));
    AUTO_FREE char *state_text = must_have(json_dumps(state, JSON_COMPACT));

    AUTO_BUF struct buf since_text = {0};
    query_value(query, "since", &since_text);
    uint64_t since;
    if (!slice_to_u64(buf_slice(&since_text), &since) || since > web->events)
        since = 0;
    AUTO_BUF struct buf body = {0};
    buf_printf(&body, "{\"state\":%s", state_text);
    if (since < web->events) {
        buf_add_byte(&body, ',');
        audit_report_data(web->report, since, &body);
    }
    buf_add_byte(&body, '}');
    if (body.failed)
        must_have(NULL);
    respond(stream, 200, "application/json", buf_slice(&body));
}

static void serve_answer(struct web *web, struct http_stream *stream, struct slice query)
{
    AUTO_BUF struct buf name = {0};
    AUTO_BUF struct buf id = {0};
    AUTO_BUF struct buf word = {0};
    query_value(query, "sandbox", &name);
    query_value(query, "id", &id);
    query_value(query, "answer", &word);
    const struct watched_sandbox *sandbox = watched_find(web->watched, buf_slice(&name));
    enum watch_answer answer = answer_named(buf_slice(&word));
    struct problem problem;
    if (!sandbox || answer == ANSWER_COUNT)
        respond(stream, 400, PLAIN_TEXT, SLICE("There is no such sandbox or answer.\n"));
    else if (question_answer(sandbox, buf_text(&id), answer, &problem))
        respond(stream, 204, PLAIN_TEXT, SLICE(""));
    else
        respond(stream, 409, PLAIN_TEXT, slice_of(problem.text));
}

static void serve_page(struct http_stream *stream)
{
    AUTO_BUF struct buf page = {0};
    audit_page_write(SLICE("{\"title\":\"yett watch\",\"live\":true}"), PAGE_LIVE, &page);
    respond(stream, 200, "text/html; charset=utf-8", buf_slice(&page));
}

/* Another site's name can be made to resolve to loopback (DNS rebinding), but the browser still
 * sends that name. Any port will do, since `ssh -L` may change it. */
static bool names_loopback(struct slice authority)
{
    struct host host;
    struct address address;
    uint16_t port;
    return authority_parse(authority, 80, &host, &port) &&
           (slice_equal(host_slice(&host), SLICE("localhost")) ||
            (address_parse(host_slice(&host), &address) && address_is_loopback(&address)));
}

/* A browser sends Origin with every POST. Other ports of loopback are other sites: a sandbox may
 * be serving on one. */
static bool is_from_own_page(const struct http_head *head)
{
    struct slice origin = http_field_value(&head->fields, SLICE("Origin"));
    struct slice site = http_field_value(&head->fields, SLICE("Sec-Fetch-Site"));
    if (site.len && !slice_equal(site, SLICE("same-origin")) && !slice_equal(site, SLICE("none")))
        return false;
    if (!origin.len)
        return slice_equal(head->method, SLICE("GET"));
    return slice_take_prefix(&origin, SLICE("http://")) && slice_equal(origin, head->authority);
}

static const char *refusal_of(const struct web *web, const struct http_head *head)
{
    struct slice prefix = buf_slice(&web->prefix);
    if (!names_loopback(head->authority))
        return "yett watch answers only to a loopback address or to localhost.\n";
    if (!is_from_own_page(head))
        return "yett watch answers only its own page. Paste its address into the address bar.\n";
    if (head->target.len < prefix.len || CRYPTO_memcmp(head->target.at, prefix.at, prefix.len))
        return "Open the whole address that `yett watch --web` printed.\n";
    return NULL;
}

static void route(struct web *web, struct http_stream *stream, const struct http_head *head)
{
    struct slice query = slice_after(head->target, web->prefix.len);
    struct slice path = slice_take_item(&query, '?');
    bool is_get = slice_equal(head->method, SLICE("GET"));
    if (is_get && !path.len)
        serve_page(stream);
    else if (is_get && slice_equal(path, SLICE("data")))
        serve_data(web, stream, query);
    else if (slice_equal(head->method, SLICE("POST")) && slice_equal(path, SLICE("answer")))
        serve_answer(web, stream, query);
    else
        respond(stream, 404, PLAIN_TEXT, SLICE("There is no such page.\n"));
}

static void on_request(void *owner, struct http_stream *stream, struct http_head *head,
                       const struct http_failure *failure)
{
    struct visitor *visitor = owner;
    const char *refusal = failure ? failure->why : refusal_of(visitor->web, head);
    if (refusal) {
        respond(stream, failure ? fault_status(failure->fault) : 403, PLAIN_TEXT,
                slice_of(refusal));
    } else {
        list_remove(&visitor->link);
        list_append(&visitor->web->viewers, &visitor->link);
        route(visitor->web, stream, head);
    }
    http_stream_release(stream);
}

static void on_closed(void *owner, UNUSED const struct http_failure *failure)
{
    struct visitor *visitor = owner;
    list_remove(&visitor->link);
    visitor->web->connection_count--;
    free(visitor);
}

static bool close_oldest(struct web *web)
{
    struct link *oldest =
        list_pop(list_empty(&web->unidentified) ? &web->viewers : &web->unidentified);
    if (oldest)
        http_connection_abort(CONTAINER_OF(oldest, struct visitor, link)->connection,
                              FAULT_TOO_MANY);
    return oldest != NULL;
}

static void on_accepted(void *owner, int fd, UNUSED const struct endpoint *peer)
{
    static const struct http_connection_handler handler = {.on_request = on_request,
                                                           .on_closed = on_closed};
    struct web *web = owner;
    if (fd < 0)
        return;
    if (web->connection_count >= WEB_CONNECTIONS)
        close_oldest(web);
    struct visitor *visitor = must_calloc(1, sizeof *visitor);
    visitor->web = web;
    visitor->connection =
        must_have(http_accept(must_have(stream_open(web->loop, fd)), HTTP_1,
                              (struct http_timeouts){WEB_HEAD_MS, WEB_IDLE_MS}, &handler, visitor));
    list_append(&web->unidentified, &visitor->link);
    web->connection_count++;
}

static void see(void *owner, const struct audit_event *event)
{
    struct web *web = owner;
    audit_report_add(web->report, event);
    web->events++;
}

static void on_poll(void *owner)
{
    struct web *web = owner;
    timer_start(&web->poll, watched_poll(web->watched) ? 1 : WATCH_POLL_MS);
}

static void on_signal(void *loop, UNUSED short ready)
{
    loop_stop(loop);
}

static bool announce(struct web *web, struct problem *problem)
{
    char secret[WEB_SECRET_BYTES], text[ADDRESS_TEXT_BYTES];
    random_fill(secret, sizeof secret);
    buf_add_byte(&web->prefix, '/');
    base64url_encode(&web->prefix, (struct slice){secret, sizeof secret});
    buf_add_byte(&web->prefix, '/');
    struct endpoint bound;
    if (web->prefix.failed || !net_local_endpoint(web->acceptor.fd, &bound))
        return problem_errno(problem, "cannot make the page's address");
    printf("http://%s%s\n", endpoint_format(&bound, text), buf_text(&web->prefix));
    if (fflush(stdout) != 0)
        return problem_errno(problem, "cannot write to standard output");
    say("whoever has this address can read the events and answer the questions; Ctrl-C ends it");
    return true;
}

bool watch_on_web(struct watched *watched, const struct endpoint *at, int signals,
                  struct problem *problem)
{
    int listener = net_listen(at, SOCK_STREAM, problem);
    if (listener < 0)
        return false;
    struct web web = {watched, audit_report_new(), .loop = must_have(loop_new())};
    watched->see = see;
    watched->owner = &web;
    acceptor_open(&web.acceptor, web.loop, listener, on_accepted, &web);
    timer_init(&web.poll, web.loop, on_poll, &web);
    timer_start(&web.poll, 0);
    struct watch ending;
    watch_init(&ending, web.loop, signals, on_signal, web.loop);
    bool ready = (watch_want(&ending, EV_READ) || problem_errno(problem, "cannot catch signals")) &&
                 announce(&web, problem);
    if (ready)
        loop_run(web.loop);

    watch_want(&ending, 0);
    timer_stop(&web.poll);
    acceptor_close(&web.acceptor);
    while (close_oldest(&web) || web.connection_count)
        loop_run_once(web.loop, 1);
    stream_drop_closing();
    loop_free(web.loop);
    watched->owner = NULL;
    audit_report_free(web.report);
    buf_free(&web.prefix);
    return ready;
}
