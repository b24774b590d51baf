#include "sandbox/init.h"

#include "ca/truststore/trust.h"
#include "sandbox/command.h"
#include "sandbox/coverage.h"
#include "sandbox/environment.h"
#include "sandbox/fs/masks.h"
#include "sandbox/fs/root.h"
#include "sandbox/fs/settings.h"
#include "sandbox/gvisor.h"
#include "sandbox/limits/cgroup.h"
#include "sandbox/link.h"
#include "sandbox/net/network.h"
#include "sandbox/reaper.h"
#include "sandbox/sysfile.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define INIT_NAME "yett-init"
/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum { FIELD_STATE = 3, FIELD_ARGUMENTS_START = 48, FIELD_ENVIRONMENT_END = 51 };

struct init {
    struct plan *plan;
    int link;
    struct buf system_roots;
    struct masks masks;
    struct problem problem;
};

/* The arguments and the environment lie together, and the kernel says where. */
static bool forget_caller(struct problem *problem)
{
    char room[SYSFILE_BYTES];
    sysfile_read(AT_FDCWD, "/proc/self/stat", room);
    struct slice rest = slice_after(slice_of(strrchr(room, ')')), 1);
    uint64_t start = 0, end = 0;
    for (int field = FIELD_STATE; field <= FIELD_ENVIRONMENT_END; field++) {
        struct slice word = sysfile_take_word(&rest);
        if ((field == FIELD_ARGUMENTS_START && !slice_to_u64(word, &start)) ||
            (field == FIELD_ENVIRONMENT_END && !slice_to_u64(word, &end)))
            break;
    }
    if (!start || end <= start)
        return problem_set(problem, "cannot read /proc/self/stat; is /proc mounted?");
    clearenv();
    explicit_bzero((void *)(uintptr_t)start, end - start);
    snprintf((char *)(uintptr_t)start, end - start, INIT_NAME);
    prctl(PR_SET_NAME, INIT_NAME);
    return true;
}

static int compare_descriptors(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static void close_inherited(const struct plan *plan, const struct publisher *publisher, int link)
{
    int kept[SANDBOX_MAX_PATHS + SANDBOX_MAX_PORTS + 3] = {link};
    size_t count = 1;
    for (size_t i = 0; i < plan->share_count; i++)
        kept[count++] = plan->shares[i].tree;
    for (size_t i = 0; i < publisher->port_count; i++)
        kept[count++] = publisher->ports[i].listener;
    qsort(kept, count, sizeof *kept, compare_descriptors);
    int next = STDERR_FILENO + 1;
    for (size_t i = 0; i < count; i++) {
        if (kept[i] > next)
            close_range((unsigned)next, (unsigned)kept[i] - 1, 0);
        next = GREATER(next, kept[i] + 1);
    }
    close_range((unsigned)next, ~0U, 0);
}

/* A launcher that sends anything else has given up, and says why itself. */
static void await(struct init *init, const char *type, struct buf *storage, struct message *message)
{
    if (!message_receive(init->link, -1, storage, message) || !message_is(message, type))
        _exit(STATUS_OWN_FAILURE);
}

static bool build_network(struct init *init)
{
    struct network network;
    if (!network_build(&network, &init->problem))
        return false;
    int fds[NETWORK_MAX_SOCKETS + 2] = {network.netfilter};
    size_t count = 1;
    if (network.queue >= 0)
        fds[count++] = network.queue;
    for (size_t i = 0; i < network.socket_count; i++)
        fds[count++] = network.sockets[i];
    link_send(init->link, json_pack("{ss si}", "type", "network", "queue", network.queue >= 0), fds,
              count);
    while (count)
        close(fds[--count]);
    return true;
}

static bool build_root(struct init *init)
{
    struct root root;
    if (!trust_read_system(&init->system_roots, &init->problem))
        return false;
    user_act_as(&init->plan->user, SANDBOX_UID, SANDBOX_GID);
    if (!root_enter(init->plan, &root, &init->problem))
        return false;
    link_send(init->link, json_pack("{ss}", "type", "built"), (int[]){root.proc, root.changes},
              root.changes < 0 ? 1 : 2);
    close_descriptor(&root.proc);
    close_descriptor(&root.changes);
    return true;
}

static bool finish_root(struct init *init, const char *ca, struct slice records)
{
    struct problem *problem = &init->problem;
    masks_apply_freezes(buf_slice(&init->masks.list));
    if (!settings_write_names(init->plan, problem) ||
        !settings_write_trust(init->plan, buf_slice(&init->system_roots), slice_of(ca), problem))
        return false;
    if (init->plan->spec->runtime == RUNTIME_GVISOR && !gvisor_populate(problem))
        return false;
    buf_free(&init->system_roots);
    uint8_t kind;
    struct slice path, content;
    while (environment_take(&records, &kind, &path, &content))
        if (kind == 'f' && !settings_write_lease(path.at, content, problem))
            return false;
    return root_make_read_only(init->plan, problem) && masks_apply(&init->masks, problem);
}

static pid_t start_command(struct init *init, mode_t caller_umask)
{
    AUTO_BUF struct buf storage = {0};
    struct message cgroup, start;
    await(init, "cgroup", &storage, &cgroup);
    await(init, "start", &storage, &start);
    size_t mask_bytes = (size_t)message_number(&start, "mask_bytes");
    struct slice records = slice_after(start.bytes, mask_bytes);
    buf_add(&init->masks.list, slice_first(start.bytes, mask_bytes));
    must_have(init->masks.list.failed ? NULL : init);
    if (!finish_root(init, message_text(&start, "ca"), records))
        return -1;

    user_act_as(&init->plan->user, 0, 0); /* Joining root's cgroup takes root. */
    umask(caller_umask);
    pid_t command = cgroup_fork_into((int)message_number(&cgroup, "version"), cgroup.fds,
                                     cgroup.fd_count, STATUS_OWN_FAILURE);
    if (command == 0)
        command_start(init->plan, records, init->link);
    if (command < 0)
        problem_errno(&init->problem, "cannot start the command");
    message_release(&start);
    message_release(&cgroup);
    return command;
}

static bool drop_privileges(struct init *init)
{
    uint64_t to_mask = 1U << CAP_SYS_ADMIN | 1U << CAP_DAC_READ_SEARCH;
    if (!user_become(&init->plan->user, &init->problem) ||
        !user_keep_capabilities(init->masks.list.len ? to_mask : 0, &init->problem))
        return false;
    /* A change of ids resets both. */
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return true;
}

void init_main(struct plan *plan, struct publisher *publisher, int link)
{
    struct init init = {.plan = plan, .link = link, .masks.pins = -1};
    struct buf storage = {0};
    close_inherited(plan, publisher, link);
    coverage_keep_way_out();
    if (!plan->terminal)
        setsid();
    if (!forget_caller(&init.problem))
        link_fail(link, STATUS_OWN_FAILURE, &init.problem);
    struct message mapped;
    await(&init, "mapped", &storage, &mapped);
    message_release(&mapped);
    prctl(PR_SET_DUMPABLE, 0);

    mode_t caller_umask = umask(0);
    pid_t command =
        build_network(&init) && build_root(&init) ? start_command(&init, caller_umask) : -1;
    if (command < 0 || !drop_privileges(&init))
        link_fail(link, STATUS_OWN_FAILURE, &init.problem);
    tend(plan, command, &init.masks, publisher, link);
}
