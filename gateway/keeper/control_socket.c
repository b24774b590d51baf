/* Where control connections come from, and who may make one. `yett serve` listens on the path in
 * its policy. A run listens on an abstract name, which leaves nothing to clean up and which no
 * sandbox can reach from its own network namespace. */
#include "base/unix_socket.h"
#include "gateway/keeper/state.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RUN_NAME_BYTES = sizeof(((struct sockaddr_un *)0)->sun_path) };

static bool name_run(const char *id, char name[RUN_NAME_BYTES], struct problem *problem)
{
    if (snprintf(name, RUN_NAME_BYTES, "@yett/%u/%s", (unsigned)geteuid(), id) < RUN_NAME_BYTES)
        return true;
    return problem_set(problem, "the id \"%s\" is too long to name a socket", id);
}

static bool is_owner(uid_t user)
{
    return user == geteuid() || user == 0;
}

static bool is_permitted_user(const struct loaded_config *config, int fd, uid_t user)
{
    for (size_t i = 0; i < config->user_count; i++)
        if (config->users[i] == user)
            return true;
    for (size_t i = 0; i < config->group_count; i++)
        if (unix_peer_in_group(fd, config->groups[i]))
            return true;
    return false;
}

static void refuse_connection(struct keeper *keeper, int fd, const char *why)
{
    if (audit_begin_mergeable(keeper->log, "lifecycle", "", VERDICT_DENY, slice_of(why))) {
        audit_verdict(keeper->log, VERDICT_DENY);
        audit_string(keeper->log, "event", "control_refused");
        audit_string(keeper->log, "reason", why);
        audit_end(keeper->log);
    }
    /* A new socket has room for this, and a peer that has left needs no answer. */
    UNUSED bool sent = message_send(fd, protocol_why("refused", why));
    close(fd);
}

static void on_accepted(void *owner, int fd, UNUSED const struct endpoint *from)
{
    struct keeper *keeper = owner;
    if (fd < 0)
        return;
    struct ucred peer = {.uid = (uid_t)-1};
    if (!unix_peer(fd, &peer) ||
        !(is_owner(peer.uid) || is_permitted_user(keeper->current, fd, peer.uid))) {
        struct problem problem;
        problem_set(&problem,
                    "user %u may not use this gateway; add it to `users` or `groups` under "
                    "`gateway.listen.control`",
                    (unsigned)peer.uid);
        refuse_connection(keeper, fd, problem.text);
    } else if (fd >= acceptor_first_reserved()) {
        refuse_connection(keeper, fd, "the gateway is short of file descriptors; raise its limit");
    } else {
        control_add_client(keeper, fd, is_owner(peer.uid));
    }
}

/* With other users permitted, the file is open to all, and the peer's credentials decide. */
static mode_t socket_mode(const struct loaded_config *config)
{
    return config->user_count || config->group_count ? 0666 : 0600;
}

static const char *socket_path(const struct keeper *keeper)
{
    if (keeper->service)
        return keeper->service->control_path;
    return keeper->run ? NULL : keeper->current->policy->gateway.listen.control.path;
}

bool control_listen(struct keeper *keeper, struct problem *problem)
{
    char run_name[RUN_NAME_BYTES];
    if (keeper->run && !name_run(keeper->run->id, run_name, problem))
        return false;
    const char *name = keeper->run ? run_name : socket_path(keeper);
    if (!name)
        return true;
    int fd = unix_listen(name, socket_mode(keeper->current), problem);
    if (fd >= 0)
        acceptor_open(&keeper->control_listener, keeper->loop, fd, on_accepted, keeper);
    return fd >= 0;
}

void control_apply_access(struct keeper *keeper)
{
    const char *path = socket_path(keeper);
    if (path && keeper->control_listener.callback && chmod(path, socket_mode(keeper->current)) != 0)
        say("cannot set the mode of %s: %s", path, strerror(errno));
}

void control_stop_listening(struct keeper *keeper)
{
    if (keeper->control_listener.callback && socket_path(keeper))
        unlink(socket_path(keeper));
    acceptor_close(&keeper->control_listener);
}

int keeper_connect(const char *socket_path, struct problem *problem)
{
    int fd = unix_connect(socket_path);
    if (fd < 0 && errno == EACCES)
        problem_set(problem,
                    "this user may not use the gateway at %s; add it to `users` or `groups` under "
                    "`gateway.listen.control`",
                    socket_path);
    else if (fd < 0)
        problem_errno(problem, "no gateway answers at %s, the path in `gateway.listen.control`",
                      socket_path);
    return fd;
}

int keeper_connect_run(const char *id, struct problem *problem)
{
    char name[RUN_NAME_BYTES];
    if (!name_run(id, name, problem))
        return -1;
    int fd = unix_connect(name);
    /* Anyone can take an abstract name. */
    struct ucred peer;
    if (fd >= 0 && (!unix_peer(fd, &peer) || peer.uid != geteuid()))
        close_descriptor(&fd);
    if (fd < 0)
        problem_set(problem,
                    "this user has no run with a --policy and the id \"%s\"; it is the `sandbox` "
                    "of the run's "
                    "events, and `yett run --id NAME` chooses it",
                    id);
    return fd;
}
