#include "sandbox/control/client.h"

#include "sandbox/control/socket.h"

int sandbox_connect(const struct registry_entry *entry, struct problem *problem)
{
    const char *id = registry_text(entry, "id");
    if (!entry->alive || strcmp(registry_state(entry), "exited") == 0) {
        problem_set(problem, "the sandbox %s has ended; `yett ps` lists those that are running",
                    id);
        return -1;
    }
    int fd = control_socket_connect(registry_text(entry, "socket"));
    if (fd < 0)
        problem_errno(problem, "cannot reach the sandbox %s at %s", id,
                      registry_text(entry, "socket"));
    return fd;
}

enum sandbox_answer sandbox_ask(int connection, json_t *request, int *fd, struct problem *problem)
{
    if (!request) {
        problem_set(problem, "the request is not UTF-8");
        return SANDBOX_REFUSED;
    }
    int wait_ms = message_is(&(struct message){request}, "snapshot") ? -1 : SANDBOX_ANSWER_MS;
    /* A supervisor that refuses this caller hangs up first, and its reason can still be read. */
    UNUSED bool sent = message_send(connection, (struct message){.json = request});
    AUTO_BUF struct buf storage = {0};
    struct message answer;
    if (!message_receive(connection, wait_ms, &storage, &answer)) {
        problem_set(problem, "the sandbox did not answer: it has ended, or its `yett run` is "
                             "suspended and needs `fg`");
        return SANDBOX_UNREACHABLE;
    }
    bool done = message_is(&answer, "done") && (!fd || answer.fd_count == 1);
    problem_set(problem, "%.*s", SLICE_ARG(answer.bytes));
    if (done && fd) {
        *fd = answer.fds[0];
        answer.fds[0] = -1;
    }
    message_release(&answer);
    return done ? SANDBOX_DONE : SANDBOX_REFUSED;
}

enum sandbox_answer sandbox_request(const char *wanted, json_t *request, int *fd,
                                    struct problem *problem)
{
    CLEANUP(registry_entry_free) struct registry_entry entry;
    AUTO_CLOSE int connection =
        registry_find(&entry, wanted, problem) ? sandbox_connect(&entry, problem) : -1;
    if (connection >= 0)
        return sandbox_ask(connection, request, fd, problem);
    json_decref(request);
    return SANDBOX_UNREACHABLE;
}

int sandbox_open_guest(const char *wanted, struct problem *problem)
{
    int fd = -1;
    sandbox_request(wanted, json_pack("{ss}", "type", "guest"), &fd, problem);
    return fd;
}
