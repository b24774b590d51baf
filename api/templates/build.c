#include "api/templates/build.h"

#include "api/templates/contents.h"
#include "api/templates/log.h"
#include "api/templates/steps.h"
#include "sandbox/control/registry.h"

enum { READY_PAUSE_MS = 250, RECORD_PAUSE_MS = 1000, RECORD_ATTEMPTS = 300 };

struct build {
    struct link link;
    struct api *api;
    struct api_key *key;
    char name[CATALOG_NAME_BYTES + 1], id[BUILD_ID_BYTES + 1];
    json_t *launch;   /* What the steps have set so far. */
    json_t *commands; /* {start, ready}, kept from the launch until the steps have run. */
    json_t *steps;
    size_t step;
    struct build_log log;
    struct timer deadline, retry;
    struct contents_hold base, result;

    struct channel *pull;
    /* Killing it closes its guest, and with that every stream below, with no callback. */
    struct api_sandbox *sandbox;
    struct api_wait watch, answer;
    bool started, tried_ready;
    struct guest_stream *stream, *start_stream;
    struct step_command command;
    struct buf output;

    json_t *outcome; /* Once the work is over: what the catalog is to say of it. */
    unsigned record_attempts;
};

static void stop_work(struct build *build)
{
    list_remove(&build->watch.link);
    list_remove(&build->answer.link);
    timer_stop(&build->deadline);
    timer_stop(&build->retry);
    channel_free(build->pull);
    build->pull = NULL;
    if (build->sandbox && build->sandbox->state != SANDBOX_ENDING)
        sandbox_kill(build->sandbox, NULL);
    build->sandbox = NULL;
}

static void free_build(struct build *build)
{
    stop_work(build);
    list_remove(&build->link);
    json_decref(build->outcome);
    contents_release(build->api, &build->base);
    contents_release(build->api, &build->result);
    step_command_free(&build->command);
    build_log_free(&build->log);
    buf_free(&build->output);
    json_decref(build->launch);
    json_decref(build->commands);
    json_decref(build->steps);
    free(build);
}

static json_t *failure_facts(const struct build *build, const char *why)
{
    return json_pack("{ss s{so ss}}", "status", "error", "reason", "message",
                     registry_string(slice_of(why)), "step", build->log.step);
}

static void on_recorded(void *owner, UNUSED json_t *result, const char *failure)
{
    struct build *build = owner;
    if (failure && ++build->record_attempts < RECORD_ATTEMPTS)
        timer_start(&build->retry, RECORD_PAUSE_MS);
    else
        free_build(build);
}

static void update_catalog(void *owner, UNUSED json_t *result, const char *failure)
{
    struct build *build = owner;
    struct api *api = build->api;
    struct problem problem;
    json_t *entry = catalog_find(api, build->key, build->name);
    if (failure || !catalog_build(entry, build->id)) {
        /* Without a failure, the template has been deleted through another node. */
        if (!failure)
            contents_withdraw(api, json_object_get(build->outcome, "launch"));
        on_recorded(build, NULL, failure);
        return;
    }
    catalog_update_build(entry, catalog_build(entry, build->id), json_deep_copy(build->outcome));
    if (!catalog_save(api, entry, &problem)) {
        entry = catalog_find(api, build->key, build->name);
        catalog_update_build(entry, catalog_build(entry, build->id),
                             failure_facts(build, problem.text));
    }
    build->answer.done = on_recorded;
    catalog_await_stored(api, build->key, &build->answer);
}

static void record_outcome(void *owner)
{
    struct build *build = owner;
    build->answer = (struct api_wait){.done = update_catalog, .owner = build};
    catalog_refresh(build->api, build->key, true, &build->answer);
}

/* Takes `facts`. The build may be freed before this returns. */
static void finish(struct build *build, json_t *facts)
{
    stop_work(build);
    build->outcome = must_have(facts);
    build_log_store(build->api, build->id, &build->log);
    timer_init(&build->retry, build->api->loop, record_outcome, build);
    record_outcome(build);
}

static void fail(struct build *build, const char *why)
{
    build_log_flush(&build->log);
    build_log_add(&build->log, "error", slice_of(why));
    finish(build, failure_facts(build, why));
}

static void on_published(void *owner, UNUSED json_t *result, const char *failure)
{
    struct build *build = owner;
    if (failure) {
        fail(build, failure);
        return;
    }
    build_log_add(&build->log, "info", SLICE("The template is ready"));
    finish(build, json_pack("{ss sO}", "status", "ready", "launch", build->launch));
}

static void succeed(struct build *build)
{
    build_log_flush(&build->log);
    stop_work(build);
    build->answer = (struct api_wait){.done = on_published, .owner = build};
    contents_publish(build->api, build->launch, &build->answer);
}

static void fail_command(struct build *build, struct slice what, const struct guest_result *result)
{
    struct problem why;
    what = slice_first(what, 500);
    if (result->error)
        problem_set(&why, "'%.*s' did not start: %s", SLICE_ARG(what), result->message);
    else
        problem_set(&why, "'%.*s' failed with exit status %d", SLICE_ARG(what),
                    guest_exit_status(result));
    fail(build, why.text);
}

/* NULL, having failed the build, if it cannot be sent. */
static struct guest_stream *spawn(struct build *build, struct guest_request request,
                                  const struct guest_stream_events *events)
{
    AUTO_BUF struct buf variables = {0};
    launch_add_variables(build->launch, &variables);
    request.operation = GUEST_SPAWN;
    request.environment = buf_slice(&variables);
    request.directory = json_string_value(json_object_get(build->launch, "directory"));
    if (!request.user && *json_text(build->launch, "user"))
        request.user = json_text(build->launch, "user");
    struct problem problem = {"the build's sandbox has ended"};
    struct guest *guest = build->sandbox->guest;
    struct guest_stream *stream =
        guest ? guest_start(guest, &request, events, build, &problem) : NULL;
    if (!stream)
        fail(build, problem.text);
    return stream;
}

static struct guest_stream *spawn_words(struct build *build, const json_t *words,
                                        const struct guest_stream_events *events)
{
    AUTO_BUF struct buf arguments = {0};
    for (size_t i = 0; i < json_array_size(words); i++)
        guest_list_add(&arguments, json_string_value(json_array_get(words, i)));
    return spawn(
        build, (struct guest_request){.flags = GUEST_NO_INPUT, .arguments = buf_slice(&arguments)},
        events);
}

static void on_ready_ended(void *owner, const struct guest_result *result)
{
    struct build *build = owner;
    build->tried_ready = true;
    build_log_flush(&build->log);
    if (result->error)
        fail_command(build, SLICE("the ready command"), result);
    else if (guest_exit_status(result))
        timer_start(&build->retry, READY_PAUSE_MS);
    else
        succeed(build);
}

/* Later attempts would fill the log with the same lines. */
static void on_ready_output(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct build *build = owner;
    if (!build->tried_ready)
        build_log_output(&build->log, channel, bytes);
    guest_consumed(build->stream, bytes.len);
}

static void check_ready(void *owner)
{
    static const struct guest_stream_events events = {.on_data = on_ready_output,
                                                      .on_end = on_ready_ended};
    struct build *build = owner;
    const json_t *words = json_object_get(build->launch, "ready");
    struct guest_stream *stream;
    if (!json_array_size(words))
        succeed(build);
    else if ((stream = spawn_words(build, words, &events)))
        build->stream = stream;
}

static void on_start_running(void *build, UNUSED uint32_t pid)
{
    check_ready(build);
}

static void on_start_output(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct build *build = owner;
    build_log_output(&build->log, channel, bytes);
    guest_consumed(build->start_stream, bytes.len);
}

static void on_start_ended(void *build, const struct guest_result *result)
{
    if (result->error || guest_exit_status(result))
        fail_command(build, SLICE("the start command"), result);
}

static void on_not_ready(void *build)
{
    fail(build, "the ready command did not succeed in time; it and the start command have no "
                "network, and the build's log has what its first attempt wrote");
}

static void on_offline(void *owner, UNUSED json_t *result, const char *failure)
{
    static const struct guest_stream_events events = {
        .on_started = on_start_running, .on_data = on_start_output, .on_end = on_start_ended};
    struct build *build = owner;
    const json_t *words = json_object_get(build->launch, "start");
    if (failure) {
        fail(build, failure);
        return;
    }
    timer_stop(&build->deadline);
    timer_init(&build->deadline, build->api->loop, on_not_ready, build);
    timer_start(&build->deadline, API_START_MS);
    struct guest_stream *stream;
    if (!json_array_size(words))
        check_ready(build);
    else if ((stream = spawn_words(build, words, &events)))
        build->start_stream = stream;
}

/* Each sandbox will run the commands afresh and with no network. So they are tried in that way too,
 * and only now, so that the files have nothing that they wrote. */
static void on_captured(void *owner, UNUSED json_t *result, const char *failure)
{
    struct build *build = owner;
    json_object_update(build->launch, build->commands);
    if (failure) {
        fail(build, failure);
    } else if (!json_array_size(json_object_get(build->launch, "start")) &&
               !json_array_size(json_object_get(build->launch, "ready"))) {
        succeed(build);
    } else {
        build_log_add(&build->log, "info", SLICE("Trying the start and ready commands"));
        build->answer.done = on_offline;
        sandbox_change_rules(build->sandbox,
                             json_pack("{sb ss}", "internet", false, "owner", build->key->owner),
                             &build->answer);
    }
}

static void capture(struct build *build)
{
    snprintf(build->log.step, sizeof build->log.step, "finalize");
    build_log_add(&build->log, "info", SLICE("Saving the files"));
    contents_hold_new(build->api, &build->result);
    build->answer = (struct api_wait){.done = on_captured, .owner = build};
    json_auto_t *captured = contents_capture(build->sandbox, &build->result, &build->answer);
    json_object_set(build->launch, "contents", json_object_get(captured, "contents"));
    json_object_set(build->launch, "image", json_object_get(captured, "image"));
}

static void run_step(struct build *build);

static void on_step_ended(void *owner, const struct guest_result *result)
{
    struct build *build = owner;
    const json_t *step = json_array_get(build->steps, build->step);
    struct problem problem;
    build_log_flush(&build->log);
    if (result->error || guest_exit_status(result)) {
        AUTO_BUF struct buf text = {0};
        step_describe(step, &text);
        fail_command(build, text.len ? buf_slice(&text) : SLICE("/bin/sh"), result);
    } else if (!step_apply(step, buf_slice(&build->output), build->launch, &problem)) {
        fail(build, problem.text);
    } else if (++build->step < json_array_size(build->steps)) {
        run_step(build);
    } else {
        capture(build);
    }
}

static void on_step_output(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct build *build = owner;
    if (channel == GUEST_OUTPUT && build->command.has_result)
        buf_add(&build->output, slice_first(bytes, STEP_RESULT_BYTES - build->output.len));
    else
        build_log_output(&build->log, channel, bytes);
    guest_consumed(build->stream, bytes.len);
}

/* After a failure to read, tar finds the archive cut short. */
static void feed_input(void *owner)
{
    struct build *build = owner;
    char piece[GUEST_MAX_DATA_BYTES];
    for (size_t room; build->command.input >= 0 && (room = guest_room(build->stream));) {
        ssize_t got = read(build->command.input, piece, LESSER(room, sizeof piece));
        if (got > 0) {
            guest_write(build->stream, (struct slice){piece, (size_t)got});
        } else {
            guest_write_eof(build->stream);
            close_descriptor(&build->command.input);
        }
    }
}

static void run_step(struct build *build)
{
    static const struct guest_stream_events events = {
        .on_data = on_step_output, .on_room = feed_input, .on_end = on_step_ended};
    const json_t *step = json_array_get(build->steps, build->step);
    struct step_command *command = &build->command;
    if (build->step) {
        AUTO_BUF struct buf text = {0};
        snprintf(build->log.step, sizeof build->log.step, "%zu", build->step);
        buf_printf(&text, "[%zu/%zu] ", build->step, json_array_size(build->steps) - 1);
        step_describe(step, &text);
        build_log_add(&build->log, "info", buf_slice(&text));
    }
    bool has_root = build->api->has_id_range ||
                    json_flag(json_object_get(build->sandbox->record, "limits"), "image", false);
    struct problem problem;
    step_command_free(command);
    buf_free(&build->output);
    if (!step_prepare(build->api, build->key, step, build->launch, has_root, command, &problem)) {
        fail(build, problem.text);
        return;
    }
    struct guest_request request = {.flags = command->input < 0 ? GUEST_NO_INPUT : 0,
                                    .user = command->user,
                                    .arguments = buf_slice(&command->arguments)};
    struct guest_stream *stream = spawn(build, request, &events);
    if (!stream)
        return;
    build->stream = stream;
    feed_input(build);
}

static void on_sandbox_changed(void *owner, UNUSED json_t *result, const char *failure)
{
    struct build *build = owner;
    struct problem why;
    if (failure || build->sandbox->state != SANDBOX_RUNNING) {
        bool has_limits = json_object_size(json_object_get(build->launch, "limits"));
        problem_set(&why, "the build's sandbox %s: %s%s",
                    build->started ? "was lost" : "could not start",
                    failure ? failure : "it was paused",
                    has_limits && !build->started
                        ? " (a cpuCount and a memoryMB of 0 ask for no limits of their own)"
                        : "");
        fail(build, why.text);
        return;
    }
    sandbox_await(build->sandbox, &build->watch);
    if (build->started)
        return;
    build->started = true;
    run_step(build);
}

static void start_sandbox(struct build *build)
{
    struct problem problem;
    if (sandbox_check_room(build->api, build->key, &problem) ||
        sandbox_check_room(build->api, NULL, &problem)) {
        fail(build, problem.text);
        return;
    }
    json_auto_t *launch = json_deep_copy(build->launch);
    json_int_t timeout_ms = LESSER(BUILD_MS, template_longest_timeout_ms(build->api, launch));
    build->sandbox =
        contents_start(build->api, build->key, build->name, launch,
                       json_pack("{sI ss ss s{ss} s{sb}}", "timeout_ms", timeout_ms, "on_timeout",
                                 "kill", "build", build->id, "metadata", "yett.build", build->id,
                                 "network", "allowPublicTraffic", false));
    build->watch = (struct api_wait){.done = on_sandbox_changed, .owner = build};
    sandbox_await(build->sandbox, &build->watch);
}

static void on_fetched(void *build, UNUSED json_t *result, const char *failure)
{
    if (failure)
        fail(build, failure);
    else
        start_sandbox(build);
}

static void on_pull_message(void *owner, struct message *message)
{
    struct build *build = owner;
    if (message && message_is(message, "progress")) {
        build_log_output(&build->log, GUEST_OUTPUT, message->bytes);
    } else if (message && message_is(message, "pulled")) {
        channel_free(build->pull);
        build->pull = NULL;
        start_sandbox(build);
    } else {
        AUTO_FREE char *why = message ? slice_duplicate(message->bytes) : NULL;
        fail(build, why ? why : "the process that was pulling the image has gone");
    }
}

static void start_pull(struct build *build, const struct build_order *order)
{
    struct api *api = build->api;
    struct problem problem;
    contents_hold_new(api, &build->base);
    json_object_update_new(build->launch,
                           json_pack("{ss sb}", "contents", build->base.id, "image", true));
    AUTO_FREE char *path = contents_path(api, build->base.id);
    json_t *pull = json_pack("{ss ss ss ss ss ss}", "type", "pull", "source", order->image, "id",
                             build->base.id, "path", path, "policy", order->key->policy, "key",
                             order->key->owner);
    int process = api_order_process(api, pull, &problem);
    if (process < 0) {
        fail(build, problem.text);
        return;
    }
    build->pull = must_have(channel_open(api->loop, process, on_pull_message, build));
    /* Not by way of the launcher, from whose memory every supervisor is forked. */
    channel_send(build->pull,
                 (struct message){json_pack("{ss ss*}", "type", "login", "user", order->user),
                                  slice_of(order->password)});
}

static void on_deadline(void *build)
{
    fail(build, "the build has taken longer than an hour");
}

void build_start(struct api *api, const struct build_order *order)
{
    struct build *build = must_calloc(1, sizeof *build);
    json_t *launch = must_have(json_deep_copy(order->launch));
    *build = (struct build){
        .api = api,
        .key = order->key,
        .launch = launch,
        .commands = json_pack("{sO* sO*}", "start", json_object_get(launch, "start"), "ready",
                              json_object_get(launch, "ready")),
        .steps = must_have(json_pack("[o]", step_first())),
        .log.step = "base",
        .command.input = -1,
    };
    snprintf(build->name, sizeof build->name, "%s", order->name);
    snprintf(build->id, sizeof build->id, "%s", order->id);
    json_array_extend(build->steps, order->steps);
    json_object_del(launch, "start");
    json_object_del(launch, "ready");
    json_object_del(launch, "started");
    if (order->start)
        json_object_update_new(build->commands, json_pack("{so s[]}", "start",
                                                          step_shell_words(order->start), "ready"));
    if (order->ready)
        json_object_set_new(build->commands, "ready", step_ready_words(order->ready));
    list_append(&api->catalog->builds, &build->link);
    timer_init(&build->retry, api->loop, check_ready, build);
    timer_init(&build->deadline, api->loop, on_deadline, build);
    timer_start(&build->deadline, BUILD_MS);
    build->answer = (struct api_wait){.done = on_fetched, .owner = build};
    if (order->image)
        start_pull(build, order);
    else if (contents_are_elsewhere(api, launch))
        contents_fetch(api, launch, &build->answer);
    else
        start_sandbox(build);
}

size_t builds_running(const struct api *api, const struct api_key *key)
{
    size_t count = 0;
    LIST_EACH (link, &api->catalog->builds)
        count += CONTAINER_OF(link, struct build, link)->key == key;
    return count;
}

static const struct build *find_running(const struct api *api, const char *id)
{
    LIST_EACH (link, &api->catalog->builds) {
        const struct build *build = CONTAINER_OF(link, struct build, link);
        if (strcmp(build->id, id) == 0)
            return build;
    }
    return NULL;
}

bool build_is_running(const struct api *api, const char *id)
{
    return find_running(api, id) != NULL;
}

json_t *build_read_log(const struct api *api, const char *id)
{
    const struct build *build = find_running(api, id);
    return build ? json_incref(build->log.entries) : build_log_load(api, id);
}

void builds_cancel(struct api *api, const struct api_key *key, const char *name, const char *why)
{
    LIST_EACH (link, &api->catalog->builds) {
        struct build *build = CONTAINER_OF(link, struct build, link);
        if (!build->outcome && (!key || (build->key == key && strcmp(build->name, name) == 0)))
            fail(build, why);
    }
}

void builds_abandon(struct api *api)
{
    builds_cancel(api, NULL, NULL, "the service was stopped during the build; build again");
    LIST_EACH (link, &api->catalog->builds)
        free_build(CONTAINER_OF(link, struct build, link));
}

void builds_end_leftovers(struct api *api)
{
    LIST_EACH (link, &api->sandboxes) {
        struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        if (sandbox->named && json_object_get(sandbox->record, "build"))
            sandbox_kill(sandbox, NULL);
    }
}
