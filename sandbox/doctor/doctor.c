#include "sandbox/doctor/doctor.h"

#include "sandbox/confine/confine.h"
#include "sandbox/confine/landlock.h"
#include "sandbox/coverage.h"
#include "sandbox/fs/root.h"
#include "sandbox/limits/cgroup.h"
#include "sandbox/net/network.h"
#include "sandbox/runtime.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct doctor {
    doctor_callback *callback;
    void *owner;
};

struct finding {
    enum support support;
    struct problem detail;
};

/* Runs as the init of a sandbox would. A problem with no support set means SUPPORT_MISSING. */
typedef void trial(struct plan *, struct finding *);

static void found(struct finding *finding, enum support support, const char *detail)
{
    finding->support = support;
    problem_set(&finding->detail, "%s", detail);
}

static void try_namespaces(struct plan *plan, struct finding *finding)
{
    if (plan->user.owns_system)
        found(finding, SUPPORT_LIMITED,
              "the sandbox would be the host's root, since this user "
              "namespace has no other id; map a range of ids into it");
    else
        found(finding, SUPPORT_FULL, "user, network, mount, PID, IPC and UTS");
}

static void try_network(UNUSED struct plan *plan, struct finding *finding)
{
    struct network network;
    if (!network_build(&network, &finding->detail))
        return;
    finding->support = network.queue_kind == QUEUE_NONE ? SUPPORT_LIMITED : SUPPORT_FULL;
    problem_set(&finding->detail, "nftables, %s; %s",
                network.socket_count == NETWORK_MAX_SOCKETS ? "IPv4 and IPv6" : "IPv4 only",
                network.queue_kind == QUEUE_XTABLES ? "other packets are recorded through NFQUEUE"
                : network.queue_kind == QUEUE_NFT   ? "other packets are recorded through nft queue"
                                                  : "other packets are rejected but not recorded: "
                                                    "modprobe nfnetlink_queue and nft_queue");
}

static void try_filesystem(struct plan *plan, struct finding *finding)
{
    struct root root;
    if (user_become(&plan->user, &finding->detail) && root_enter(plan, &root, &finding->detail))
        found(finding, SUPPORT_FULL,
              plan->share_count ? "copy-on-write, with overlayfs" : "a private root and /proc");
}

static void try_seccomp(UNUSED struct plan *plan, struct finding *finding)
{
    int listener;
    if (!confine_sandbox(&(struct confine_options){0}, &listener, &finding->detail))
        return;
    if (listener >= 0)
        found(finding, SUPPORT_FULL, "refused calls are recorded");
    else
        found(finding, SUPPORT_LIMITED,
              "an outer filter has the one listener, so refused calls go "
              "unrecorded and --trace will not work; run yett outside it");
}

static void try_in_sandbox(struct plan *plan, trial *attempt, struct finding *finding)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        problem_errno(&finding->detail, "cannot make a socket pair");
        return;
    }
    AUTO_CLOSE int near = ends[0];
    char go = 0;
    pid_t child = user_fork(USER_SANDBOX_NAMESPACES, &finding->detail);
    if (child == 0) {
        close(near);
        coverage_keep_way_out();
        if (recv(ends[1], &go, 1, 0) == 1)
            attempt(plan, finding);
        send(ends[1], finding, sizeof *finding, MSG_NOSIGNAL);
        coverage_save();
        _exit(0);
    }
    close(ends[1]);
    if (child < 0)
        return;
    if (user_map(&plan->user, child, &finding->detail) &&
        (send(near, &go, 1, MSG_NOSIGNAL) != 1 ||
         recv(near, finding, sizeof *finding, 0) != sizeof *finding))
        found(finding, SUPPORT_MISSING, "the process that tried it died");
    close_descriptor(&near);
    waitpid(child, NULL, 0);
}

/* `at_worst` is what a failure means. */
static enum support check_inside(const struct doctor *s, const char *feature, trial *attempt,
                                 struct sandbox_spec spec, enum support at_worst)
{
    struct finding finding = {0};
    CLEANUP(plan_free) struct plan plan = {0};
    if (plan_make(&plan, &spec, "doctor", (char *[]){NULL}, false, &finding.detail) &&
        root_idmap_shares(&plan, &finding.detail))
        try_in_sandbox(&plan, attempt, &finding);
    s->callback(s->owner, feature, GREATER(finding.support, at_worst), finding.detail.text);
    return finding.support;
}

static void check_landlock(const struct doctor *s)
{
    struct problem detail;
    int version = landlock_version();
    if (version)
        problem_set(&detail, "version %d", version);
    else
        problem_set(&detail, "only the mounts confine files, and --profile strict will not start; "
                             "boot Linux 5.19 or later with landlock in lsm=");
    s->callback(s->owner, "Landlock", version ? SUPPORT_FULL : SUPPORT_LIMITED, detail.text);
}

static void check_cgroups(const struct doctor *s)
{
    const unsigned all = (1U << CONTROLLER_COUNT) - 1;
    struct cgroup_place place = {0};
    cgroup_place_find(&place, all, all);
    AUTO_BUF struct buf lacking = {0};
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++)
        if (!place.parents[i] && i != CONTROL_PIDS)
            buf_printf(&lacking, "%s%s%s", lacking.len ? ", " : "",
                       i == CONTROL_CPU ? "fractional " : "", cgroup_flag_of(i));
    struct problem detail;
    if (lacking.len)
        problem_set(&detail, "cannot enforce %s; %s", buf_text(&lacking), cgroup_place_fix(&place));
    else
        problem_set(&detail, "v%d, with every limit", place.version);
    s->callback(s->owner, "cgroups", lacking.len ? SUPPORT_LIMITED : SUPPORT_FULL, detail.text);
    cgroup_place_free(&place);
}

static void check_ids(const struct doctor *s)
{
    struct id_map map;
    struct problem detail;
    bool chosen = id_map_choose(&map, &detail), has_range = chosen && map.kind != ID_MAP_SINGLE;
    if (has_range) {
        problem_set(&detail, "%u users inside, from host id %u", map.users.count, map.users.first);
    } else if (chosen) {
        id_map_explain_single(&detail);
        problem_prefix(&detail, "an image has no user but root");
    }
    s->callback(s->owner, "user ids", has_range ? SUPPORT_FULL : SUPPORT_LIMITED, detail.text);
}

/* All but the default one, which the other checks cover. */
static void check_runtimes(const struct doctor *s, struct microvm_spec microvm)
{
    for (size_t i = 1; runtimes[i]; i++) {
        struct problem detail;
        CLEANUP(plan_free) struct plan plan = {0};
        const struct sandbox_spec spec = {.runtime = (enum sandbox_runtime)i, .microvm = microvm};
        bool ready = plan_make(&plan, &spec, "doctor", (char *[]){NULL}, false, &detail);
        if (ready)
            problem_set(&detail, "--runtime %s is installed", runtimes[i]->name);
        s->callback(s->owner, runtimes[i]->title, ready ? SUPPORT_FULL : SUPPORT_LIMITED,
                    detail.text);
    }
}

void doctor_check_host(struct microvm_spec microvm, doctor_callback *callback, void *owner)
{
    const struct doctor s = {callback, owner};
    const struct sandbox_spec plain = {0}, with_workspace = {.workspace = "/usr/bin"};
    if (check_inside(&s, "namespaces", try_namespaces, plain, SUPPORT_MISSING) != SUPPORT_MISSING) {
        check_inside(&s, "capture", try_network, plain, SUPPORT_MISSING);
        check_inside(&s, "filesystem", try_filesystem, plain, SUPPORT_MISSING);
        check_inside(&s, "workspaces", try_filesystem, with_workspace, SUPPORT_LIMITED);
        check_inside(&s, "seccomp", try_seccomp, plain, SUPPORT_MISSING);
    }
    check_ids(&s);
    check_landlock(&s);
    check_cgroups(&s);
    check_runtimes(&s, microvm);
}
