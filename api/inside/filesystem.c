/* The methods of filesystem.Filesystem that answer at once. */
#include "api/inside/entry.h"
#include "api/inside/rpc.h"

#include <errno.h>

enum { LISTING_BYTES = 64 * MIB };

/* The entries collect in `output`, with commas between them. */
static void on_data(void *owner, UNUSED enum guest_channel channel, struct slice bytes)
{
    struct call *call = owner;
    struct guest_record entry;
    enum guest_parse parse;
    buf_add(&call->input, bytes);
    guest_consumed(call->stream, bytes.len);
    struct slice rest = buf_slice(&call->input);
    while ((parse = guest_record_take(&rest, &entry)) == GUEST_PARSED) {
        if (slice_ends(buf_slice(&call->output), SLICE("}")))
            buf_add_byte(&call->output, ',');
        entry_describe(&call->output, &entry);
    }
    buf_drop(&call->input, call->input.len - rest.len);
    if (parse == GUEST_INVALID || call->input.failed)
        rpc_fail(call, RPC_INTERNAL,
                 "the sandbox described a file in a form that yett cannot read");
    else if (call->output.len > LISTING_BYTES)
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED,
                 "the listing is over the limit of %d MiB; ask for less depth",
                 LISTING_BYTES / MIB);
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct call *call = owner;
    call->stream = NULL;
    if (result->error) {
        rpc_fail_as_guest(call, result);
        return;
    }
    buf_add_text(&call->output,
                 slice_starts(buf_slice(&call->output), SLICE("{\"entries\"")) ? "]}" : "}");
    rpc_reply(call, &call->output);
}

static void run(struct call *call, struct guest_request request, const char *opening,
                void (*end)(void *, const struct guest_result *))
{
    struct guest_stream_events *events =
        must_have(ARENA_NEW(&call->request->arena, struct guest_stream_events, 1));
    struct problem problem;
    *events = (struct guest_stream_events){.on_data = on_data, .on_end = end};
    request.flags |= GUEST_NO_INPUT;
    buf_truncate(&call->output, 0);
    buf_add_text(&call->output, opening);
    call->stream = guest_start(call->inside->sandbox->guest, &request, events, call, &problem);
    if (!call->stream)
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED, "%s", problem.text);
}

/* An empty path is left out of a message. */
static const char *path_of(struct call *call)
{
    const char *path = "";
    return rpc_unpack(call, call->message, "{s?s}", "path", &path) ? path : NULL;
}

/* Nothing is beneath a file, and the SDKs' `exists` takes any other code as a failure. */
static void on_stat_end(void *call, const struct guest_result *result)
{
    struct guest_result seen = *result;
    seen.error = seen.error == ENOTDIR ? ENOENT : seen.error;
    on_end(call, &seen);
}

static void stat_path(struct call *call)
{
    const char *path = path_of(call);
    if (path)
        run(call, file_request(GUEST_STAT, call->user, path), "{\"entry\":", on_stat_end);
}

static void on_directory_checked(void *owner, const struct guest_result *result)
{
    struct call *call = owner;
    call->stream = NULL;
    if (result->error)
        rpc_fail(call, RPC_INVALID_ARGUMENT, "%s exists, and is no directory", path_of(call));
    else
        rpc_fail(call, RPC_ALREADY_EXISTS, "the directory %s exists", path_of(call));
}

/* The SDKs take already_exists to mean that a directory is there. */
static void on_directory_made(void *owner, const struct guest_result *result)
{
    struct call *call = owner;
    AUTO_BUF struct buf inner = {0};
    if (result->error != EEXIST) {
        on_end(call, result);
        return;
    }
    buf_printf(&inner, "%s/.", path_of(call));
    run(call, file_request(GUEST_STAT, call->user, buf_text(&inner)), "", on_directory_checked);
}

static void make_directory(struct call *call)
{
    const char *path = path_of(call);
    if (path)
        run(call, file_request(GUEST_MKDIR, call->user, path), "{\"entry\":", on_directory_made);
}

static void remove_path(struct call *call)
{
    const char *path = path_of(call);
    if (path)
        run(call, file_request(GUEST_REMOVE, call->user, path), "{", on_end);
}

static void move(struct call *call)
{
    const char *source, *destination;
    if (!rpc_unpack(call, call->message, "{ss ss}", "source", &source, "destination", &destination))
        return;
    struct guest_request request = file_request(GUEST_RENAME, call->user, source);
    request.target = path_from_home(destination);
    if (destination[0] != '/')
        request.directory = "~";
    run(call, request, "{\"entry\":", on_end);
}

static void list(struct call *call)
{
    const char *path = "";
    json_int_t depth = 1;
    if (!rpc_unpack(call, call->message, "{s?s s?I}", "path", &path, "depth", &depth))
        return;
    struct guest_request request = file_request(GUEST_LIST, call->user, path);
    request.depth = (uint64_t)depth;
    if (request.depth > UINT32_MAX)
        rpc_fail(call, RPC_INVALID_ARGUMENT, "depth should be at least one");
    else
        run(call, request, "{\"entries\":[", on_end);
}

const struct rpc_method filesystem_methods[] = {
    {"/filesystem.Filesystem/Stat", stat_path},
    {"/filesystem.Filesystem/MakeDir", make_directory},
    {"/filesystem.Filesystem/Move", move},
    {"/filesystem.Filesystem/ListDir", list},
    {"/filesystem.Filesystem/Remove", remove_path},
    {0},
};
