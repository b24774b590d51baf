/* `block`: refuses a request that holds what a pattern matches. The whole body is held first, so a
 * match cannot straddle two pieces, and no part of a refused request leaves.
 *
 * A short search runs on the traffic thread. Any other is a job (jobs.h). */
#include "base/encoding.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/jobs.h"
#include "proxy/filter/request.h"
#include "proxy/filter/search.h"
#include "tenant/overlay.h"

/* Work is in the units of search.h. Trailers cannot wait for a job, so past theirs they are
 * refused. */
enum { INLINE_BODY_BYTES = 64 * KIB, INLINE_WORK = 128 * KIB, TRAILERS_WORK = 1 * MIB };

typedef enum fault checker(struct search *search, struct exchange *x);

/* The exchange may end while the job runs, so the job checks a copy that it owns. */
struct search_job {
    struct job job;
    struct exchange *x; /* Not to be used once the job is cancelled. */
    checker *check;
    struct exchange copy; /* Only what a checker reads. The held body is moved here, and back. */
    struct http_head head;
    bool done;
};

struct block {
    struct search search;
    struct search_job *job; /* While the filter waits. */
};

static void *block_open(struct exchange *x)
{
    return x->decision.block_count ? ARENA_NEW(&x->arena, struct block, 1) : NULL;
}

static enum fault check(struct search *search, struct exchange *x, const char *part,
                        struct slice text)
{
    for (size_t i = 0; i < x->decision.block_count; i++) {
        const struct rule *rule = x->decision.blocks[i];
        const struct block_pattern *pattern;
        switch (search_text(search, rule->block, text, &pattern)) {
        case SEARCH_CLEAN:
            break;
        case SEARCH_MATCHED:
            exchange_refuse(x, FAULT_BLOCKED, "the request's %s matches the blocked pattern '%.*s'",
                            part, SLICE_ARG(pattern->name));
            return exchange_hint(x, "leave that text out, or change `block` on the rule '%s'",
                                 rule->text.at);
        case SEARCH_GAVE_UP:
            exchange_refuse(x, FAULT_BLOCKED,
                            "the pattern '%.*s' passed its match limit on the request's %s",
                            SLICE_ARG(pattern->name), part);
            return exchange_hint(x, "begin the pattern with fixed text, and bound its repeats");
        }
    }
    return FAULT_NONE;
}

typedef void decoder(struct buf *out, struct slice text);

static enum fault check_decoded(struct search *search, struct exchange *x, const char *part,
                                struct slice text, decoder *decode)
{
    AUTO_BUF struct buf decoded = {0};
    decode(&decoded, text);
    if (decoded.failed)
        return exchange_out_of_memory(x);
    return check(search, x, part, buf_slice(&decoded));
}

static void login_decode(struct buf *out, struct slice value)
{
    slice_take_item(&value, ' ');
    if (!base64_decode(out, slice_trim(value)))
        buf_add_byte(out, '\n'); /* What came before the damage still counts. */
}

static void add_string(void *out, const struct json_value *value)
{
    if (value->kind == SCANNED_STRING)
        buf_add(out, value->text);
}

/* Unescapes what stands between quotes, whether or not the whole is JSON. */
static void json_decode(struct buf *out, struct slice text)
{
    static const struct json_watch strings = {{0}};
    struct json_scan scan = {.terms = {&strings, add_string, out, text.len + KIB}};
    for (struct slice outside; slice_take_until(&text, '"', &outside);) {
        size_t length = 0;
        while (length < text.len && text.at[length] != '"')
            length += text.at[length] == '\\' ? 2 : 1;
        buf_add(out, outside);
        buf_add_byte(out, '"');
        json_scan_restart(&scan);
        json_scan_feed(&scan, SLICE("\""));
        json_scan_feed(&scan, slice_first(text, length + 1));
        buf_add_byte(out, '"');
        text = slice_after(text, length + 1);
    }
    out->failed |= scan.text.failed;
    json_scan_free(&scan);
}

/* The text as it is, and as it is once its escapes are undone. */
static enum fault check_escaped(struct search *search, struct exchange *x, const char *part,
                                struct slice text, bool may_be_form)
{
    TRY(check(search, x, part, text));
    if (slice_has_byte(text, '%'))
        TRY(check_decoded(search, x, part, text, percent_decode));
    if (may_be_form && slice_has_byte(text, '+'))
        TRY(check_decoded(search, x, part, text, request_form_decode));
    if (slice_has_byte(text, '\\'))
        TRY(check_decoded(search, x, part, text, json_decode));
    return FAULT_NONE;
}

static enum fault check_fields(struct search *search, struct exchange *x, const char *part,
                               const struct http_fields *fields)
{
    for (const struct field *field = fields->at; field < fields->at + fields->count; field++) {
        AUTO_BUF struct buf line = {0};
        buf_add(&line, field->name);
        buf_add(&line, SLICE(": "));
        buf_add(&line, field->value);
        if (line.failed)
            return exchange_out_of_memory(x);
        TRY(check_escaped(search, x, part, buf_slice(&line), false));
        TRY(check(search, x, part, field->value)); /* For a pattern that is anchored. */
        if (slice_starts_nocase(field->value, SLICE("basic ")))
            TRY(check_decoded(search, x, part, field->value, login_decode));
    }
    return FAULT_NONE;
}

static enum fault check_url(struct search *search, struct exchange *x)
{
    AUTO_BUF struct buf url = {0};
    url_write(&x->url, &url);
    if (url.failed)
        return exchange_out_of_memory(x);
    return check_escaped(search, x, "URL", buf_slice(&url), true);
}

static enum fault check_head(struct search *search, struct exchange *x)
{
    x->url_withheld = true;
    TRY(check_url(search, x));
    x->url_withheld = false;
    return check_fields(search, x, "head", &x->request->fields);
}

static enum fault check_body(struct search *search, struct exchange *x)
{
    AUTO_BUF struct buf storage = {0};
    struct slice body;
    TRY(request_body(x, "block", &storage, &body));
    if (request_is_compressed(x->request)) /* Its header can hold a name and a comment. */
        TRY(check(search, x, "body", buf_slice(&x->held)));
    struct slice type = http_field_value(&x->request->fields, SLICE("content-type"));
    return check_escaped(search, x, "body", body,
                         slice_starts_nocase(type, SLICE("application/x-www-form-urlencoded")));
}

static void run_search(struct job *job)
{
    struct search_job *s = CONTAINER_OF(job, struct search_job, job);
    struct search search = {.cancelled = &job->cancelled};
    s->check(&search, &s->copy);
    search_free(&search);
}

static void free_job(struct search_job *s)
{
    buf_free(&s->copy.held);
    arena_free(&s->copy.arena);
    policy_release(s->copy.policy);
    overlay_release(s->copy.decision.overlay);
    free(s);
}

static void on_search_done(struct job *job)
{
    struct search_job *s = CONTAINER_OF(job, struct search_job, job);
    if (atomic_load(&job->cancelled)) {
        free_job(s);
        return;
    }
    s->done = true;
    exchange_continue(s->x);
}

static void copy_request(struct search_job *s, const struct exchange *x)
{
    struct exchange *copy = &s->copy;
    struct arena *arena = &copy->arena;
    copy->policy = policy_hold(x->policy);
    copy->decision = x->decision;
    overlay_hold(copy->decision.overlay);
    copy->held_whole = x->held_whole;
    copy->url = x->url;
    copy->url.path = arena_copy(arena, x->url.path);
    if (x->url.query.at)
        copy->url.query = arena_copy(arena, x->url.query);
    copy->request = &s->head;
    for (size_t i = 0; i < x->request->fields.count; i++) {
        const struct field *field = &x->request->fields.at[i];
        http_field_add(&s->head.fields, arena, arena_copy(arena, field->name),
                       arena_copy(arena, field->value));
    }
}

static enum step start_job(struct block *block, struct exchange *x, checker *check_part)
{
    struct search_job *s = calloc(1, sizeof *s);
    if (!s) {
        exchange_out_of_memory(x);
        return STEP_STOP;
    }
    s->x = x;
    s->check = check_part;
    s->job = (struct job){.run = run_search, .done = on_search_done};
    copy_request(s, x);
    if (check_part == check_body) {
        s->copy.held = x->held;
        x->held = (struct buf){0};
    }
    if (s->copy.arena.failed || !job_start(&s->job, x->worker->loop, x->tenant->serial)) {
        free_job(s);
        exchange_out_of_memory(x);
        return STEP_STOP;
    }
    x->url_withheld = check_part == check_head; /* The exchange may end before the search does. */
    block->job = s;
    return STEP_WAIT;
}

static enum step finish_job(struct block *block, struct exchange *x)
{
    struct search_job *s = block->job;
    const struct reply *reply = &s->copy.reply;
    if (s->check == check_body) {
        x->held = s->copy.held;
        s->copy.held = (struct buf){0};
    }
    if (s->job.failed) {
        exchange_out_of_memory(x);
    } else {
        x->url_withheld = s->copy.url_withheld;
        x->reply.fault = reply->fault;
        x->reply.reason = arena_copy(&x->arena, reply->reason);
        x->reply.hint = arena_copy(&x->arena, reply->hint);
    }
    block->job = NULL;
    free_job(s);
    return x->reply.fault ? STEP_STOP : STEP_NEXT;
}

/* False, with no refusal made, if the check needs more work than a traffic thread may give it. */
static bool check_at_once(struct block *block, struct exchange *x, checker *check_part)
{
    struct search *search = &block->search;
    search->total_limit = search->work + INLINE_WORK;
    if (check_part(search, x) == FAULT_NONE || search->work <= search->total_limit)
        return true;
    x->reply = (struct reply){0};
    return false;
}

static enum step search_part(struct block *block, struct exchange *x, checker *check_part,
                             bool small)
{
    if (block->job)
        return block->job->done ? finish_job(block, x) : STEP_WAIT;
    /* Many searches in one turn of the loop would add up, even if each gave up early. */
    if (small && !jobs_pending(x->tenant->serial) && check_at_once(block, x, check_part))
        return x->reply.fault ? STEP_STOP : STEP_NEXT;
    return start_job(block, x, check_part);
}

static enum step block_admit(void *state, struct exchange *x)
{
    return search_part(state, x, check_head, true);
}

static enum step block_inspect(void *state, struct exchange *x)
{
    if (!request_has_body(x->request))
        return STEP_NEXT;
    if (!x->held_whole)
        return STEP_MORE;
    return search_part(state, x, check_body,
                       x->held.len <= INLINE_BODY_BYTES && !request_is_compressed(x->request));
}

static enum fault block_trailers(void *state, struct exchange *x, struct http_fields *trailers)
{
    struct search *search = &((struct block *)state)->search;
    search->total_limit = search->work + TRAILERS_WORK;
    return check_fields(search, x, "trailer", trailers);
}

static void block_close(void *state, struct exchange *x)
{
    struct block *block = state;
    search_free(&block->search);
    if (!block->job)
        return;
    /* The body goes with the job, so the exchange must not go on as if it had none. */
    x->held.failed |= block->job->check == check_body;
    if (block->job->done)
        free_job(block->job);
    else
        job_cancel(&block->job->job);
}

const struct filter block_filter = {
    .open = block_open,
    .admit = block_admit,
    .inspect = block_inspect,
    .request_trailers = block_trailers,
    .close = block_close,
    .policy_replaced = filter_keeps_no_policy,
};
