/* The client's callbacks only note what came. registry_run decides what follows, outside the loop,
 * so it can stop to fetch a token while other calls go on. */
#include "image/registry/registry.h"

#include "base/clock.h"
#include "base/file.h"
#include "upstream/client.h"
#include "upstream/guard.h"
#include "version.h"

#include <inttypes.h>
#include <jansson.h>
#include <time.h>
#include <unistd.h>

enum {
    PARALLEL_CALLS = 4,
    CALL_ATTEMPTS = 4,
    CALL_REDIRECTS = 8,
    CALL_CHALLENGES = 2, /* For each attempt: one for the first token, one for its expiry. */
    FIRST_RETRY_MS = 250,
    LONGEST_RETRY_MS = 60 * 1000,
    SILENCE_MS = 60 * 1000,
    TICK_MS = 50,
};

bool host_is_loopback(const struct host *host)
{
    struct address address;
    if (!host->is_address)
        return strcmp(host->text, "localhost") == 0;
    return address_parse(host_slice(host), &address) &&
           guard_classify(&address) == ADDRESS_LOOPBACK;
}

static void set_origin(struct registry *registry, enum scheme scheme)
{
    const char *name = registry->reference.registry;
    if (strcmp(name, DEFAULT_REGISTRY) == 0)
        name = "registry-1.docker.io";
    struct url *origin = &registry->origin;
    origin->scheme = scheme;
    INVARIANT(authority_parse(slice_of(name), scheme_port(scheme), &origin->host, &origin->port));
}

bool registry_open(struct registry *registry, const char *reference, const char *actions,
                   const struct registry_options *options, struct problem *problem)
{
    if (!reference_parse(slice_of(reference), &registry->reference, problem))
        return false;
    registry->options = options;
    registry->actions = actions;
    registry->authorization.sensitive = true;
    registry->login = (struct login){.user.sensitive = true, .secret.sensitive = true};
    set_origin(registry, options->plain_http ? SCHEME_HTTP : SCHEME_HTTPS);
    registry->may_fall_back = !options->plain_http && host_is_loopback(&registry->origin.host);
    return true;
}

void registry_close(struct registry *registry)
{
    buf_free(&registry->authorization);
    buf_free(&registry->login.user);
    buf_free(&registry->login.secret);
}

void call_prepare(struct call *call, const struct registry *registry, const char *method,
                  const char *kind, const char *name)
{
    call->method = method;
    buf_printf(&call->target, "/v2/%s/%s/%s", registry->reference.repository, kind, name);
}

void call_free(struct call *call)
{
    struct buf *buffers[] = {&call->target,        &call->answer,      &call->location,
                             &call->redirected_to, &call->token_login, &call->challenge};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buf_free(buffers[i]);
}

static bool is_download(const struct call *call)
{
    return call->blob && strcmp(call->method, "GET") == 0;
}

static bool start_again(struct call *call)
{
    hasher_start(&call->hasher);
    return call->file < 0 || (ftruncate(call->file, 0) == 0 && lseek(call->file, 0, SEEK_SET) == 0);
}

/* A server may answer a Range with the whole blob. The digest shows if it sent the wrong part. */
static bool take_body(struct call *call, unsigned status, struct slice bytes)
{
    bool repeats = call->resuming && status != 206;
    call->resuming = false;
    if (repeats && !start_again(call))
        return problem_errno(&call->failure, "cannot write to the image store");
    hasher_add(&call->hasher, bytes);
    if (call->hasher.bytes > call->blob->size)
        return problem_set(&call->failure, "%s is longer than its manifest says",
                           call->blob->digest);
    return call->file < 0 || fd_write_all(call->file, bytes) ||
           problem_errno(&call->failure, "cannot write to the image store");
}

static bool on_body(void *owner, unsigned status, struct slice bytes)
{
    struct call *call = owner;
    call->failure_is_final = !take_body(call, status, bytes);
    return !call->failure_is_final;
}

static bool is_transient(enum fault fault)
{
    return fault != FAULT_BAD_REQUEST && fault != FAULT_BODY_TOO_LARGE &&
           fault != FAULT_ADDRESS_REFUSED && fault != FAULT_ORIGIN_TLS &&
           fault != FAULT_ORIGIN_CERTIFICATE;
}

static void on_response(void *owner, const struct client_response *response)
{
    struct call *call = owner;
    call->client = NULL;
    call->state = CALL_ANSWERED;
    if (response->fault) {
        if (!call->failure_is_final)
            problem_set(&call->failure, "%s", response->reason);
        call->fault = response->fault;
        return;
    }
    call->status = response->status;
    call->retry_after_ms = client_retry_after_ms(response, (int64_t)INT32_MAX * 1000);
    buf_add(&call->answer, response->body);
    buf_add(&call->location, http_field_value(&response->fields, SLICE("Location")));
    for (size_t i = 0; i < response->fields.count; i++)
        if (slice_equal_nocase(response->fields.at[i].name, SLICE("WWW-Authenticate")))
            buf_printf(&call->challenge, "%.*s,", SLICE_ARG(response->fields.at[i].value));
}

/* RFC 3986 section 5.2, leaving dot segments to the server. */
static void resolve(const struct url *base, struct slice target, struct buf *out)
{
    struct slice scheme = slice_first(target, slice_find_byte(target, ':'));
    enum scheme known;
    target = slice_first(target, slice_find_byte(target, '#'));
    if (slice_starts(target, SLICE("//"))) {
        buf_printf(out, "%s:", scheme_name(base->scheme));
    } else if (scheme.len >= target.len || !scheme_parse(scheme, &known)) {
        buf_printf(out, "%s://", scheme_name(base->scheme));
        url_write_authority(base, out);
        struct slice path = slice_starts(target, SLICE("/")) ? SLICE("") : base->path;
        while (path.len && !slice_ends(path, SLICE("/")) && !slice_starts(target, SLICE("?")))
            path.len--;
        buf_add(out, path);
    }
    buf_add(out, target);
}

static bool same_origin(const struct url *a, const struct url *b)
{
    return a->scheme == b->scheme && a->port == b->port &&
           slice_equal(host_slice(&a->host), host_slice(&b->host));
}

/* Where the call goes now. `url` borrows from `text`. */
static bool locate(const struct registry *registry, const struct call *call, struct buf *text,
                   struct url *url, struct problem *problem)
{
    resolve(&registry->origin,
            buf_slice(call->redirected_to.len ? &call->redirected_to : &call->target), text);
    if (!url_parse(buf_slice(text), url) ||
        (url->scheme != SCHEME_HTTPS && url->scheme != SCHEME_HTTP))
        return problem_set(problem, "the registry named an address that is not an HTTP URL");
    return url->scheme == SCHEME_HTTPS || registry->origin.scheme == SCHEME_HTTP ||
           problem_set(problem, "the registry pointed to %s without TLS", url->host.text);
}

static void forget_answer(struct call *call)
{
    call->resuming = call->hasher.bytes > 0;
    if (!call->resuming)
        hasher_start(&call->hasher);
    buf_truncate(&call->answer, 0);
    buf_truncate(&call->location, 0);
    buf_truncate(&call->challenge, 0);
    call->status = 0;
    call->fault = FAULT_NONE;
    call->retry_after_ms = 0;
}

static bool send_call(struct registry *registry, struct call *call, struct problem *problem)
{
    const struct registry_options *options = registry->options;
    AUTO_BUF struct buf text = {.sensitive = true};
    struct url url;
    const struct address_permit *permit = NULL;
    if (!locate(registry, call, &text, &url, problem) ||
        (options->judge &&
         !options->judge(options->context, slice_of(call->method), &url, &permit, problem)))
        return false;
    forget_answer(call);
    char range[sizeof "bytes=18446744073709551615-"] = "";
    if (call->resuming && call->hasher.bytes < call->blob->size)
        snprintf(range, sizeof range, "bytes=%" PRIu64 "-", call->hasher.bytes);
    call->login_number = registry->logins;
    call->has_login = !call->to_token_server && same_origin(&url, &registry->origin);

    const struct field optional[] = {
        {SLICE("User-Agent"), SLICE("yett/" YETT_VERSION)},
        {SLICE("Accept"), slice_of(call->accept)},
        {SLICE("Range"), slice_of(range)},
        {SLICE("Content-Type"), slice_of(call->content_type)},
        {SLICE("Authorization"),
         buf_slice(call->has_login ? &registry->authorization : &call->token_login)},
    };
    struct field fields[COUNT_OF(optional)];
    struct client_request request = {
        .method = slice_of(call->method),
        .url = buf_slice(&text),
        .fields = fields,
        .body = call->body,
        .timeout_ms = SILENCE_MS,
        .timeout_is_idle = call->blob != NULL,
        .max_response_bytes = call->max_bytes,
        .body_file = call->file,
        .body_file_bytes = call->blob && !is_download(call) ? call->blob->size : 0,
        .on_body = is_download(call) ? on_body : NULL,
        .guarded = options->judge != NULL,
        .permit = permit,
    };
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        if (optional[i].value.len)
            fields[request.field_count++] = optional[i];
    call->client = must_have(client_send(options->upstream, &request, on_response, call));
    call->state = CALL_SENT;
    return true;
}

static const char *fix_for(enum fault fault)
{
    if (fault == FAULT_ORIGIN_CERTIFICATE)
        return "; name its CA in gateway.upstream.ca_files of the --policy file";
    if (fault == FAULT_ORIGIN_TLS)
        return "; if it has no TLS, use `yett image` with --plain-http";
    bool unreachable = fault == FAULT_DNS || fault == FAULT_DNS_TIMEOUT || fault == FAULT_CONNECT ||
                       fault == FAULT_CONNECT_TIMEOUT;
    return unreachable ? "; behind a proxy, set gateway.upstream.proxy in the --policy file" : "";
}

static bool explain(const struct registry *registry, struct call *call, const struct url *url,
                    struct problem *problem)
{
    if (call->failure_is_final)
        return problem_set(problem, "%s", call->failure.text);
    if (call->fault)
        return problem_set(problem, "%s: %s%s", url->host.text, call->failure.text,
                           registry->options->judge ? "" : fix_for(call->fault));
    json_auto_t *answer = json_loads(buf_text(&call->answer), 0, NULL);
    const char *message = json_string_value(
        json_object_get(json_array_get(json_object_get(answer, "errors"), 0), "message"));
    AUTO_BUF struct buf fix = {0};
    bool refused =
        (call->status == 401 || call->status == 403) && (call->has_login || call->to_token_server);
    if (refused && registry->login.secret.len)
        buf_add_text(&fix, "; check the name, and that the login is current and has access");
    else if (refused && registry->options->stored_logins)
        buf_printf(&fix, "; check the name, or log in with `docker login %s` or `podman login`",
                   registry->reference.registry);
    else if (refused)
        buf_add_text(&fix, "; check the name, or give a login");
    else if (call->status == 404)
        buf_add_text(&fix, "; check the name and the tag");
    else if (call->retry_after_ms > 0)
        buf_printf(&fix, "; try again in %lld s", (long long)call->retry_after_ms / 1000);
    struct slice reason = message ? slice_of(message) : http_usual_reason(call->status);
    return problem_set(problem, "%s answered %u (%.*s)%s", url->host.text, call->status,
                       SLICE_ARG(slice_first(reason, 200)), buf_text(&fix));
}

static bool should_retry(const struct call *call)
{
    unsigned status = call->status;
    bool transient = call->fault ? is_transient(call->fault) && !call->failure_is_final
                                 : status == 408 || status == 429 || status == 500 ||
                                       (status >= 502 && status <= 504);
    return transient && call->attempts + 1 < CALL_ATTEMPTS &&
           call->retry_after_ms <= LONGEST_RETRY_MS;
}

/* A token server's redirect is not followed, since its request carries the login. */
static bool is_redirect(const struct call *call)
{
    bool keeps_method = call->status == 307 || call->status == 308;
    bool only_reads = strcmp(call->method, "GET") == 0 || strcmp(call->method, "HEAD") == 0;
    return call->location.len && !call->to_token_server &&
           (keeps_method || (only_reads && call->status >= 301 && call->status <= 303));
}

static bool finish(struct call *call, struct problem *problem)
{
    call->state = CALL_DONE;
    if (call->answer.failed)
        return problem_set(problem, "out of memory");
    if (!is_download(call))
        return true;
    struct descriptor found = {.size = call->hasher.bytes};
    hasher_finish(&call->hasher, found.digest);
    return descriptor_check(call->blob, &found, problem);
}

static bool act_on_answer(struct registry *registry, struct call *call, struct problem *problem)
{
    AUTO_BUF struct buf text = {.sensitive = true};
    struct url url;
    if (!locate(registry, call, &text, &url, problem))
        return false;
    if (call->location.len) {
        struct buf absolute = {0};
        resolve(&url, buf_slice(&call->location), &absolute);
        buf_free(&call->location);
        call->location = absolute;
    }
    bool fall_back = registry->may_fall_back && call->fault == FAULT_ORIGIN_TLS;
    registry->may_fall_back &= call->fault && !fall_back;
    call->state = CALL_WAITING;
    if (fall_back) {
        set_origin(registry, SCHEME_HTTP);
    } else if (call->status / 100 == 2 || (call->status == 404 && call->may_be_missing)) {
        return finish(call, problem);
    } else if (is_redirect(call)) {
        if (++call->redirects > CALL_REDIRECTS)
            return problem_set(problem, "the registry redirected more than %d times",
                               CALL_REDIRECTS);
        buf_truncate(&call->redirected_to, 0);
        buf_add(&call->redirected_to, buf_slice(&call->location));
    } else if (call->status == 401 && call->has_login && ++call->challenges <= CALL_CHALLENGES) {
        /* Another call may have logged in since this one was sent. */
        return call->login_number != registry->logins ||
               registry_log_in(registry, buf_slice(&call->challenge), problem);
    } else if (should_retry(call)) {
        /* From the start, since the address of a redirect may have expired. */
        buf_truncate(&call->redirected_to, 0);
        call->redirects = call->challenges = 0;
        call->due_ms = clock_ms() + GREATER(call->retry_after_ms, FIRST_RETRY_MS << call->attempts);
        call->attempts++;
    } else {
        return explain(registry, call, &url, problem);
    }
    return true;
}

static void report(const struct registry *registry, const struct call *calls, size_t count,
                   const char *stage)
{
    uint64_t done = 0, total = 0;
    if (!stage || !registry->options->progress)
        return;
    for (size_t i = 0; i < count; i++) {
        total += calls[i].blob->size;
        done += calls[i].state == CALL_DONE ? calls[i].blob->size
                                            : LESSER(calls[i].hasher.bytes, calls[i].blob->size);
    }
    registry->options->progress(registry->options->context, stage, done, total);
}

/* Moves the first few unfinished calls on. */
static bool advance(struct registry *registry, struct call *calls, size_t count, size_t *unfinished,
                    struct problem *problem)
{
    *unfinished = 0;
    for (struct call *call = calls; call < calls + count && *unfinished < PARALLEL_CALLS; call++) {
        if (call->state == CALL_ANSWERED && !act_on_answer(registry, call, problem))
            return false;
        if (call->state == CALL_WAITING && clock_ms() >= call->due_ms &&
            !send_call(registry, call, problem))
            return false;
        *unfinished += call->state != CALL_DONE;
    }
    return true;
}

bool registry_run(struct registry *registry, struct call *calls, size_t count, const char *stage,
                  struct problem *problem)
{
    for (size_t unfinished; advance(registry, calls, count, &unfinished, problem);) {
        report(registry, calls, count, stage);
        if (!unfinished)
            return true;
        loop_run_once(upstream_loop(registry->options->upstream), TICK_MS);
    }
    for (size_t i = 0; i < count; i++)
        client_cancel(calls[i].client);
    return false;
}
