/* Watchers of a directory. One kind streams its events to the call that made it, and ends with
 * that. The other keeps them until a call polls.
 *
 * A watcher whose events are not taken stops reading from the guest. The kernel's queue then fills,
 * and the watcher ends with an error: no event is lost in silence. */
#include "api/inside/entry.h"
#include "api/inside/rpc.h"
#include "base/encoding.h"

enum { WATCHER_MOST = 64, WATCHER_KEPT_BYTES = MIB, WATCHER_ID_BYTES = 16 };

struct watcher {
    struct link link;
    struct inside *inside;
    char id[WATCHER_ID_BYTES + 1]; /* Empty if it streams. */
    bool watching;
    struct call *call;           /* The one that streams, creates or polls. */
    struct guest_stream *stream; /* NULL once it has ended, with `result`. */
    struct guest_result result;  /* Owns its message. */
    struct buf input, events;
    size_t unconsumed;
    unsigned unanswered; /* Polls that were passed to the guest. */
};

static void free_watcher(struct watcher *watcher)
{
    list_remove(&watcher->link);
    watcher->inside->watcher_count--;
    guest_cancel(watcher->stream);
    buf_free(&watcher->input);
    buf_free(&watcher->events);
    free((char *)watcher->result.message);
    free(watcher);
}

void watchers_free(struct inside *inside)
{
    LIST_EACH (link, &inside->watchers)
        free_watcher(CONTAINER_OF(link, struct watcher, link));
}

static void return_credit(struct watcher *watcher)
{
    if (!watcher->stream || watcher->events.len >= WATCHER_KEPT_BYTES ||
        (watcher->call && api_reply_congested(watcher->call->request)))
        return;
    guest_consumed(watcher->stream, watcher->unconsumed);
    watcher->unconsumed = 0;
}

static void on_call_drained(struct call *call)
{
    return_credit(call->owner);
}

static void on_call_closed(struct call *call)
{
    struct watcher *watcher = call->owner;
    watcher->call = NULL;
    if (!watcher->id[0] || !watcher->watching)
        free_watcher(watcher);
}

static void attach(struct watcher *watcher, struct call *call)
{
    watcher->call = call;
    call->owner = watcher;
    call->on_drain = on_call_drained;
    call->on_close = on_call_closed;
}

static void end_with_failure(struct watcher *watcher)
{
    watcher->watching = false;
    struct problem why;
    struct guest_result result = watcher->result;
    problem_set(&why, "%s", result.message);
    result.message = why.text;
    rpc_fail_as_guest(watcher->call, &result);
}

static void answer_poll(struct watcher *watcher)
{
    struct call *call = watcher->call;
    if (!watcher->stream && !watcher->events.len) {
        end_with_failure(watcher);
        return;
    }
    buf_printf(&call->output, "{\"events\":[%s]}", buf_text(&watcher->events));
    call->output.failed |= watcher->events.failed;
    buf_free(&watcher->events);
    rpc_reply(call, &call->output);
    return_credit(watcher);
}

static void describe_event(struct buf *out, const struct guest_record *record)
{
    static const char *const types[] = {
        [GUEST_CREATED] = "CREATE",           [GUEST_WRITTEN] = "WRITE",
        [GUEST_REMOVED] = "REMOVE",           [GUEST_MOVED_AWAY] = "RENAME",
        [GUEST_ATTRIBUTES_CHANGED] = "CHMOD",
    };
    buf_printf(out, "{\"type\":\"EVENT_TYPE_%s\",\"name\":", types[record->kind]);
    json_quote(out, slice_of(record->path));
    if (record->mode) {
        buf_add_text(out, ",\"entry\":");
        entry_describe(out, record);
    }
    buf_add_byte(out, '}');
}

/* Never frees the watcher. */
static void take_record(struct watcher *watcher, const struct guest_record *record)
{
    AUTO_BUF struct buf message = {0};
    if (!watcher->watching) {
        watcher->watching = true;
        buf_printf(&message, "{\"watcherId\":\"%s\"}", watcher->id);
        if (watcher->id[0])
            rpc_reply(watcher->call, &message);
        else
            rpc_send_text(watcher->call, "{\"start\":{}}");
    } else if (record->kind <= GUEST_WATCHING) {
        if (watcher->unanswered && !--watcher->unanswered && watcher->call)
            answer_poll(watcher);
    } else if (watcher->id[0]) {
        buf_add_text(&watcher->events, watcher->events.len ? "," : "");
        describe_event(&watcher->events, record);
    } else {
        buf_add_text(&message, "{\"filesystem\":");
        describe_event(&message, record);
        buf_add_byte(&message, '}');
        rpc_send_text(watcher->call, buf_text(&message));
    }
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct watcher *watcher = owner;
    watcher->stream = NULL;
    watcher->result = *result;
    watcher->result.message = must_have(strdup(result->message));
    if (watcher->call && watcher->id[0])
        answer_poll(watcher);
    else if (watcher->call)
        end_with_failure(watcher);
}

static void on_data(void *owner, UNUSED enum guest_channel channel, struct slice bytes)
{
    struct watcher *watcher = owner;
    struct guest_record record;
    enum guest_parse parse;
    watcher->unconsumed += bytes.len;
    buf_add(&watcher->input, bytes);
    struct slice rest = buf_slice(&watcher->input);
    while ((parse = guest_record_take(&rest, &record)) == GUEST_PARSED)
        take_record(watcher, &record);
    buf_drop(&watcher->input, watcher->input.len - rest.len);
    if (parse == GUEST_INVALID || watcher->input.failed) {
        guest_cancel(watcher->stream);
        on_end(watcher, &(struct guest_result){.message = "the sandbox described a change in a "
                                                          "form that yett cannot read"});
    } else if (watcher->call && watcher->events.len >= WATCHER_KEPT_BYTES) {
        answer_poll(watcher);
    } else {
        return_credit(watcher);
    }
}

static void create(struct call *call)
{
    static const struct guest_stream_events events = {.on_data = on_data, .on_end = on_end};
    struct inside *inside = call->inside;
    const char *path = "";
    int recursive = false, with_entry = false, remote = false;
    if (!rpc_unpack(call, call->message, "{s?s s?b s?b s?b}", "path", &path, "recursive",
                    &recursive, "includeEntry", &with_entry, "allowNetworkMounts", &remote))
        return;
    if (inside->watcher_count >= WATCHER_MOST) {
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED, "the sandbox already has %d watchers; stop one",
                 WATCHER_MOST);
        return;
    }
    struct watcher *watcher = must_calloc(1, sizeof *watcher);
    watcher->inside = inside;
    list_append(&inside->watchers, &watcher->link);
    inside->watcher_count++;
    if (call->method->kind == RPC_UNARY) {
        uint64_t number;
        random_fill(&number, sizeof number);
        snprintf(watcher->id, sizeof watcher->id, "%016llx", (unsigned long long)number);
    }
    attach(watcher, call);
    struct problem problem;
    struct guest_request request = file_request(GUEST_WATCH, call->user, path);
    request.flags |= (recursive ? GUEST_RECURSIVE : 0) | (with_entry ? GUEST_WITH_ENTRY : 0) |
                     (remote ? 0 : GUEST_LOCAL_ONLY);
    watcher->stream = guest_start(inside->sandbox->guest, &request, &events, watcher, &problem);
    if (!watcher->stream)
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED, "%s", problem.text);
}

/* An earlier poll that still waits is answered first, with no events. */
static struct watcher *find(struct call *call)
{
    const char *id;
    if (!rpc_unpack(call, call->message, "{ss}", "watcherId", &id))
        return NULL;
    LIST_EACH (link, &call->inside->watchers) {
        struct watcher *watcher = CONTAINER_OF(link, struct watcher, link);
        if (!watcher->watching || !id[0] || strcmp(watcher->id, id) != 0)
            continue;
        if (watcher->call)
            rpc_reply_empty(watcher->call);
        return watcher;
    }
    rpc_fail(call, RPC_NOT_FOUND, "watcher with id %.100s not found", id);
    return NULL;
}

/* The guest is asked first, so that the answer has every change that was made before the call. */
static void poll_events(struct call *call)
{
    struct watcher *watcher = find(call);
    if (!watcher)
        return;
    attach(watcher, call);
    if (watcher->stream && guest_room(watcher->stream) &&
        watcher->events.len < WATCHER_KEPT_BYTES) {
        watcher->unanswered++;
        guest_write(watcher->stream, SLICE("?"));
    } else {
        answer_poll(watcher);
    }
}

static void remove_watcher(struct call *call)
{
    struct watcher *watcher = find(call);
    if (!watcher)
        return;
    free_watcher(watcher);
    rpc_reply_empty(call);
}

const struct rpc_method watcher_methods[] = {
    {"/filesystem.Filesystem/WatchDir", create, RPC_SERVER_STREAM, "{\"keepalive\":{}}"},
    {"/filesystem.Filesystem/CreateWatcher", create},
    {"/filesystem.Filesystem/GetWatcherEvents", poll_events},
    {"/filesystem.Filesystem/RemoveWatcher", remove_watcher},
    {0},
};
