/* Starts the code interpreter, whose program is in api/data/. It comes through standard input, so
 * it is in no file of the sandbox. The program writes "ready" once it listens, and then lives on by
 * itself. */
#include "api/data_files.h"
#include "api/inside/state.h"

enum { INTERPRETER_START_MS = 60 * 1000, INTERPRETER_WORDS_BYTES = 512 };

#define BOOTSTRAP                                                                                  \
    "import json, sys; SOURCES = json.load(sys.stdin); "                                           \
    "exec(compile(SOURCES['interpreter.py'], 'interpreter.py', 'exec'))"

struct interpreter_start {
    struct inside *inside;
    struct guest_stream *stream;
    struct buf output;
    struct timer deadline;
    struct link waits;
};

void interpreter_free(struct inside *inside)
{
    struct interpreter_start *start = inside->interpreter_start;
    if (!start)
        return;
    inside->interpreter_start = NULL;
    guest_cancel(start->stream);
    timer_stop(&start->deadline);
    buf_free(&start->output);
    free(start);
}

static void conclude(struct interpreter_start *start, const char *cause)
{
    struct problem failure;
    if (cause)
        problem_set(&failure, "The code interpreter, which needs python3, did not start: %s",
                    cause);
    for (struct link *link; (link = list_pop(&start->waits));) {
        struct api_wait *wait = CONTAINER_OF(link, struct api_wait, link);
        wait->done(wait->owner, NULL, cause ? failure.text : NULL);
    }
    interpreter_free(start->inside);
}

static void on_data(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct interpreter_start *start = owner;
    guest_consumed(start->stream, bytes.len);
    for (size_t i = 0; i < bytes.len; i++)
        buf_add_byte(&start->output,
                     (char)(bytes.at[i] >= ' ' && bytes.at[i] <= '~' ? bytes.at[i] : ' '));
    buf_drop(&start->output,
             start->output.len - LESSER(start->output.len, INTERPRETER_WORDS_BYTES));
    if (channel == GUEST_OUTPUT && slice_ends(buf_slice(&start->output), SLICE("ready ")))
        conclude(start, NULL);
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct interpreter_start *start = owner;
    start->stream = NULL;
    conclude(start, result->error ? result->message : buf_text(&start->output));
}

static void on_late(void *start)
{
    guest_signal(((struct interpreter_start *)start)->stream, SIGKILL, GUEST_REACH_PROCESS);
    conclude(start, "it was not ready in time");
}

static void send_sources(struct guest_stream *stream)
{
    json_auto_t *sources = json_object();
    for (const char *const *name = NAMES("interpreter.py", "kernel.py", "kernel.js", "kernel.bash");
         *name; name++) {
        struct slice source = api_data_file(*name);
        json_object_set_new(sources, *name, must_have(json_stringn(source.at, source.len)));
    }
    AUTO_FREE char *text = must_have(json_dumps(sources, JSON_COMPACT));
    guest_write(stream, slice_of(text)); /* They fit in one window. */
    guest_write_eof(stream);
}

bool interpreter_start(struct inside *inside, struct api_wait *wait, struct problem *problem)
{
    static const struct guest_stream_events events = {.on_data = on_data, .on_end = on_end};
    static const char arguments[] = "python3\0-I\0-c\0" BOOTSTRAP;
    struct interpreter_start *start = inside->interpreter_start;
    if (!start) {
        start = inside->interpreter_start = must_calloc(1, sizeof *start);
        start->inside = inside;
        struct guest_request request = {GUEST_SPAWN, GUEST_OUTLIVE,
                                        .arguments = {arguments, sizeof arguments}};
        start->stream = guest_start(inside->sandbox->guest, &request, &events, start, problem);
        if (!start->stream) {
            interpreter_free(inside);
            return false;
        }
        send_sources(start->stream);
        timer_init(&start->deadline, inside->sandbox->api->loop, on_late, start);
        timer_start(&start->deadline, INTERPRETER_START_MS);
    }
    list_append(&start->waits, &wait->link);
    return true;
}
