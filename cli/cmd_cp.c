#include "cli/command.h"
#include "guest/host/connection.h"
#include "guest/tree.h"
#include "sandbox/control/client.h"

#include <libgen.h>

enum { EXIT_NOT_COPIED = 1, TURN_MS = 100 };

/* A signal that ended yett at once would leave half a file behind, under a temporary name. */
static volatile sig_atomic_t interruption;

static void on_signal(int number)
{
    interruption = number;
}

/* guest/tree.h blocks, so its reads and writes run the loop until they can go on. */
struct transfer {
    struct loop *loop;
    struct guest_stream *stream; /* NULL once it has ended. */
    struct buf received;
    bool failed;
    struct problem why;
};

static void on_data(void *owner, UNUSED enum guest_channel channel, struct slice bytes)
{
    buf_add(&((struct transfer *)owner)->received, bytes);
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct transfer *transfer = owner;
    transfer->stream = NULL;
    transfer->failed = result->error;
    problem_set(&transfer->why, "in the sandbox: %s",
                result->error ? result->message : "the copy ended too early");
}

static void turn(struct transfer *transfer)
{
    loop_run_once(transfer->loop, TURN_MS);
    if (!interruption)
        return;
    guest_cancel(transfer->stream);
    transfer->stream = NULL;
    transfer->failed = true;
    problem_set(&transfer->why, "interrupted before all was copied");
}

static bool write_to_guest(void *owner, struct slice bytes, struct problem *problem)
{
    struct transfer *transfer = owner;
    while (bytes.len && transfer->stream) {
        struct slice piece = slice_first(bytes, guest_room(transfer->stream));
        guest_write(transfer->stream, piece);
        bytes = slice_after(bytes, piece.len);
        turn(transfer);
    }
    return !bytes.len || problem_set(problem, "%s", transfer->why.text);
}

static bool read_from_guest(void *owner, struct buf *into, struct problem *problem)
{
    struct transfer *transfer = owner;
    while (!transfer->received.len && transfer->stream)
        turn(transfer);
    must_have(transfer->received.failed ? NULL : transfer);
    if (!transfer->received.len)
        return problem_set(problem, "%s", transfer->why.text);
    buf_add(into, buf_slice(&transfer->received));
    if (transfer->stream)
        guest_consumed(transfer->stream, transfer->received.len);
    buf_truncate(&transfer->received, 0);
    return true;
}

static void on_skipped(UNUSED void *owner, const char *path)
{
    say("skipped %s: it is not a file, a directory or a link", path);
}

static bool wait_for_end(struct transfer *transfer, struct problem *problem)
{
    while (transfer->stream)
        turn(transfer);
    return !transfer->failed || problem_set(problem, "%s", transfer->why.text);
}

/* `request` is PACK or UNPACK, and `name` is the last part of the source's path. */
static bool copy(int connection, const struct guest_request *request, const char *local,
                 const char *name, struct problem *problem)
{
    static const struct guest_stream_events events = {.on_data = on_data, .on_end = on_end};
    struct transfer transfer = {must_have(loop_new())};
    struct guest_tree_io io = {write_to_guest, read_from_guest, on_skipped, &transfer};
    struct guest *guest =
        guest_open(transfer.loop, connection, connection, SANDBOX_ANSWER_MS, NULL, NULL);
    transfer.stream = guest_start(guest, request, &events, &transfer, problem);
    bool copied = transfer.stream &&
                  (request->operation == GUEST_PACK
                       ? guest_tree_unpack(local, name, &io, problem)
                       : guest_tree_pack(local, &io, problem) && wait_for_end(&transfer, problem));
    guest_close(guest);
    loop_free(transfer.loop);
    buf_free(&transfer.received);
    return copied;
}

/* The path of ID:PATH, or NULL for a path on the host: one with no colon before its first slash. */
static const char *sandbox_path(const char *word)
{
    size_t id_len = strcspn(word, ":/");
    if (!id_len || word[id_len] != ':')
        return NULL;
    return word[id_len + 1] ? word + id_len + 1 : ".";
}

static int run(const struct arguments *arguments)
{
    if (arguments->word_count != 2)
        return usage_error(arguments->command, "name a source and a destination");
    const char *source = arguments->words[0], *destination = arguments->words[1];
    const char *from = sandbox_path(source), *to = sandbox_path(destination);
    if (!from == !to)
        return usage_error(arguments->command, "exactly one of the two must be ID:PATH");
    if (strcmp(from ? destination : source, "-") == 0)
        return usage_error(arguments->command, "it copies no stream: use `yett exec ID -- cat` for "
                                               "that, or ./- for a file of that name");

    const char *remote = from ? source : destination;
    AUTO_FREE char *id = must_have(strndup(remote, strcspn(remote, ":")));
    struct problem problem;
    int connection = sandbox_open_guest(id, &problem);
    if (connection < 0) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    AUTO_FREE char *for_name = must_have(strdup(from ? from : source));
    const char *name = basename(for_name);
    struct guest_request request = {from ? GUEST_PACK : GUEST_UNPACK, .path = from ? from : to,
                                    .target = name, .user = argument(arguments, "user")};
    request.flags = to ? GUEST_OUTLIVE : 0; /* To remove its own half file, if it is cut off. */
    static const int ending[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(ending); i++)
        if (signal(ending[i], on_signal) == SIG_IGN)
            signal(ending[i], SIG_IGN);
    if (copy(connection, &request, from ? destination : source, name, &problem))
        return 0;
    say("%s", problem.text);
    return interruption ? GUEST_STATUS_SIGNAL_BASE + interruption : EXIT_NOT_COPIED;
}

const struct command command_cp = {
    .name = "cp",
    .summary = "Copy files into or out of a running sandbox",
    .usage = "[OPTIONS] PATH ID:PATH | ID:PATH PATH",
    .details =
        "Copies a file, or a directory with all that is in it. If the destination is a directory\n"
        "the copy goes into it, and DIR/. copies only what DIR holds. A relative path in the\n"
        "sandbox starts at its working directory. Permissions and times are kept, but not owners\n"
        "or set-id bits. A symbolic link is copied as a link and is never followed, so a sandbox\n"
        "cannot make yett write outside the destination.\n"
        "\n"
        "Exits 0 once all is copied, 1 if some was not, and 125 if there is no such sandbox.\n"
        "\n"
        "Examples:\n"
        "  yett cp data.csv box:/tmp\n"
        "  yett cp box:results .\n",
    .flags =
        (const struct flag[]){{"user", "USER[:GROUP]", "Read or write inside as this user", 'u'},
                              {0}},
    .run = run,
};
