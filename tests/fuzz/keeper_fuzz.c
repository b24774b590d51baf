/* A run's keeper, and all who may talk to it. Each line of the input is one message:
 *
 *     SENDER JSON [TAB RAW-BYTES]
 *
 * where SENDER is `l` (the supervisor), `c` (another control client), `w` (the worker), `t` (one of
 * its threads), or `r` for bytes that go to the control socket with no framing. The fuzzer stands
 * in for the worker, so none is started. */
#include "gateway/keeper/state.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MOST_BYTES = 4096, MOST_LINES = 32 };

static const char POLICY[] = "version: 1\n"
                             "secrets: {key: {env: FUZZ_KEY, placeholder: KEY}}\n"
                             "allow: [{url: 'https://api.test/**', inject: {swap: [key]}}]\n"
                             "policies: {ci: {allow: [ci.test]}}\n";

struct rig {
    struct keeper keeper;
    int supervisor[2], client[2], worker[2], thread[2]; /* [0] is the fuzzer's end. */
    struct channel *thread_channel;
    bool stopped;
};

static void turn(struct rig *rig, int64_t wait_ms)
{
    if (rig->stopped)
        return;
    loop_run_once(rig->keeper.loop, wait_ms);
    rig->stopped = event_base_got_break(loop_base(rig->keeper.loop));
}

static void ignore_message(UNUSED void *owner, UNUSED struct message *message)
{
}

static void deliver(struct rig *rig, struct slice line)
{
    uint8_t sender;
    if (!slice_take_u8(&line, &sender))
        return;
    if (sender == 'r') {
        send(rig->client[0], line.at, line.len, MSG_NOSIGNAL | MSG_DONTWAIT);
        return;
    }
    struct slice text = slice_take_item(&line, '\t');
    struct message message = {text.len ? json_loadb(text.at, text.len, 0, NULL) : NULL, line};
    if (sender == 'l' || sender == 'c') {
        UNUSED bool sent =
            message_send(sender == 'l' ? rig->supervisor[0] : rig->client[0], message);
        return;
    }
    /* A worker is heard only while it lives, and the channel passes only objects on. */
    if (json_is_object(message.json) && rig->keeper.phase == KEEPER_SERVING) {
        struct problem problem;
        UNUSED bool handled =
            sender == 'w'
                ? worker_process_receive(&rig->keeper, &message, &problem)
                : worker_process_receive_from_thread(&rig->keeper, rig->thread_channel, &message);
    }
    json_decref(message.json);
}

static void make_pair(int pair[2])
{
    INVARIANT(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
}

static void kill_worker(void *keeper)
{
    worker_process_kill(keeper);
}

static void stand_in_for_worker(struct rig *rig)
{
    struct worker_process *worker = &rig->keeper.worker;
    make_pair(rig->worker);
    worker->state = WORKER_RUNNING;
    worker->control = channel_open(rig->keeper.loop, rig->worker[1], ignore_message, NULL);
    timer_init(&worker->exit_deadline, rig->keeper.loop, kill_worker, &rig->keeper);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct problem problem;
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    policy_source_set_text(&source, "policy", slice_of(POLICY));
    setenv("FUZZ_KEY", "the-value-of-the-key", 1);
    sigset_t signals;
    pthread_sigmask(SIG_BLOCK, NULL, &signals);

    struct keeper_run run = {.id = "fuzz", .audit = "/dev/null", .quiet = true};
    struct rig rig = {.keeper = {.run = &run, .source = &source}};
    make_pair(rig.supervisor);
    make_pair(rig.client);
    make_pair(rig.thread);
    rig.keeper.supervisor_fd = rig.supervisor[1];
    run.policy = must_have((void *)policy_compile(&source, &problem));
    keeper_open(&rig.keeper, run.policy);
    while (rig.keeper.phase == KEEPER_STARTING)
        turn(&rig, 1);
    INVARIANT(rig.keeper.phase == KEEPER_SERVING);
    stand_in_for_worker(&rig);
    control_add_client(&rig.keeper, rig.client[1], true);
    rig.thread_channel = channel_open(rig.keeper.loop, rig.thread[1], ignore_message, NULL);

    struct slice rest = {(const char *)data, LESSER(size, MOST_BYTES)};
    for (int i = 0; rest.len && i < MOST_LINES; i++) {
        deliver(&rig, slice_take_item(&rest, '\n'));
        turn(&rig, 0);
    }

    /* Whatever was said, the supervisor's going must end the keeper, and not as a failure. */
    secret_store_forget(rig.keeper.store, rig.thread_channel);
    channel_free(rig.thread_channel);
    close(rig.supervisor[0]);
    while (!rig.stopped) {
        turn(&rig, 1);
        if (rig.keeper.phase == KEEPER_DRAINING)
            kill_worker(&rig.keeper);
    }
    INVARIANT(keeper_close(&rig.keeper) == 0);
    close(rig.client[0]);
    close(rig.worker[0]);
    close(rig.thread[0]);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    return 0;
}
