#include "sandbox/jail/init.h"

#include "base/file.h"
#include "ca/truststore/trust.h"
#include "guest/host/program.h"
#include "guest/protocol.h"
#include "sandbox/coverage.h"
#include "sandbox/descriptors.h"
#include "sandbox/environment.h"
#include "sandbox/fs/home_links.h"
#include "sandbox/fs/masks.h"
#include "sandbox/fs/own_files.h"
#include "sandbox/fs/root.h"
#include "sandbox/fs/settings.h"
#include "sandbox/fs/ssh_config.h"
#include "sandbox/git/settings.h"
#include "sandbox/init_socket.h"
#include "sandbox/limits/affinity.h"
#include "sandbox/limits/cgroup.h"
#include "sandbox/net/network.h"
#include "sandbox/runtime.h"
#include "sandbox/status.h"
#include "sandbox/sysfile.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum { FIELD_STATE = 3, FIELD_ARGUMENTS_START = 48, FIELD_ENVIRONMENT_END = 51 };

struct init {
    struct plan *plan;
    int init_socket;
    struct buf system_roots, storage;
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
    snprintf((char *)(uintptr_t)start, end - start, GUEST_NAME);
    prctl(PR_SET_NAME, GUEST_NAME);
    return true;
}

static void close_inherited(const struct plan *plan, int init_socket, int channel)
{
    int kept[SANDBOX_MAX_PATHS + PLAN_RUNTIME_FILES + 7] = {init_socket, channel, plan->kept.tree,
                                                            plan->image ? plan->upper.changes : -1};
    size_t count = 4;
    for (size_t i = 0; i < plan->share_count; i++)
        kept[count++] = plan->shares[i].tree;
    if (plan->guest_file)
        kept[count++] = plan->guest_file;
    for (size_t i = 0; i < PLAN_RUNTIME_FILES; i++)
        if (plan->runtime_files[i])
            kept[count++] = plan->runtime_files[i];
    descriptors_close_others(kept, count);
    if (!plan->inherits)
        descriptors_drop_input_and_output();
}

/* A supervisor that sends anything else has given up, and says why itself. */
static void await(struct init *init, const char *type, struct message *message)
{
    if (!message_receive(init->init_socket, -1, &init->storage, message) ||
        !message_is(message, type))
        _exit(STATUS_OWN_FAILURE);
}

static bool build_network(struct init *init)
{
    struct network network;
    if (!network_build(&network, &init->problem))
        return false;
    if (init->plan->user.has_root)
        sysfile_write(AT_FDCWD, "/proc/sys/net/ipv4/ping_group_range", "0 %u",
                      init->plan->user.map.groups.count - 1);
    int fds[NETWORK_MAX_SOCKETS + 2] = {network.netfilter};
    size_t count = 1;
    if (network.queue >= 0)
        fds[count++] = network.queue;
    for (size_t i = 0; i < network.socket_count; i++)
        fds[count++] = network.sockets[i];
    init_socket_send(init->init_socket,
                     json_pack("{ss sb}", "type", "network", "queue", network.queue >= 0), fds,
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
    if (!devices_take(&init->plan->devices, &init->problem))
        return false;
    user_act_as(&init->plan->user, SANDBOX_UID, SANDBOX_GID);
    if (!root_enter(init->plan, &root, &init->problem) ||
        !devices_attach(&init->plan->devices, &init->problem))
        return false;
    if (init->plan->spec->user_account && !init->plan->image) {
        AUTO_CLOSE int store = open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
        if (store < 0)
            return problem_errno(&init->problem, "cannot open the sandbox's root");
        init_socket_send(init->init_socket, json_pack("{ss}", "type", "store"), &store, 1);
    }
    init_socket_send(init->init_socket, json_pack("{ss}", "type", "built"),
                     (int[]){root.proc, root.changes}, root.changes < 0 ? 1 : 2);
    close_descriptor(&root.proc);
    close_descriptor(&root.changes);
    return true;
}

/* What does not depend on the gateway, so it is done while that starts. */
static bool add_programs(struct init *init)
{
    const struct runtime *runtime = init->plan->runtime;
    return (init->plan->guest_file || file_write(RUNTIME_GUEST_PATH, guest_program(), 0555,
                                                 FILE_KEEP_EXISTING, &init->problem)) &&
           (!runtime->add_files || runtime->add_files(init->plan, &init->problem));
}

static bool finish_root(struct init *init, const struct message *start)
{
    struct problem *problem = &init->problem;
    size_t mask_bytes = (size_t)message_number(start, "mask_bytes");
    buf_add(&init->masks.list, slice_first(start->bytes, mask_bytes));
    if (init->masks.list.failed)
        return problem_set(problem, "out of memory");
    masks_apply_freezes(buf_slice(&init->masks.list));
    if (!init->plan->image && !ssh_config_copy_includes(problem))
        return false;
    struct account account;
    if (!settings_write(init->plan, buf_slice(&init->system_roots),
                        slice_of(message_text(start, "ca")), &account, problem))
        return false;
    if (!git_settings_write(init->plan, problem))
        return false;
    if (!init->plan->image)
        home_links_make(init->plan);
    uint8_t kind;
    struct slice leases = slice_after(start->bytes, mask_bytes), path, content;
    while (environment_take_lease(&leases, &kind, &path, &content))
        if (kind == 'f' && !settings_write_lease(init->plan, &account, path.at, content, problem))
            return false;
    return root_make_read_only(init->plan, problem) && masks_apply(&init->masks, problem);
}

static bool describe_image_root(struct init *init)
{
    struct stat root;
    AUTO_BUF struct buf list = {0};
    if (!init->plan->image)
        return true;
    own_files_list(init->plan->upper.changes, &list);
    return (stat("/", &root) == 0 && !list.failed &&
            message_send(init->init_socket,
                         (struct message){json_pack("{ss sI}", "type", "image", "device",
                                                    (json_int_t)root.st_dev),
                                          buf_slice(&list)})) ||
           problem_errno(&init->problem, "cannot describe the sandbox's root");
}

static bool send_namespaces(struct init *init)
{
    if (!init->masks.list.len)
        return true;
    AUTO_CLOSE int user = open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int mounts = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (user < 0 || mounts < 0)
        return problem_errno(&init->problem, "cannot open the sandbox's namespaces");
    init_socket_send(init->init_socket, json_pack("{ss}", "type", "masked"),
                     (int[]){user, mounts, init->masks.pins}, init->masks.pins < 0 ? 2 : 3);
    return true;
}

static bool take_limits(struct init *init, const struct message *cgroup)
{
    const struct plan *plan = init->plan;
    user_act_as(&plan->user, 0, 0); /* Joining root's cgroup takes root. */
    if (!cgroup_join((int)message_number(cgroup, "version"), cgroup->fds, cgroup->fd_count,
                     &init->problem) ||
        !user_become(&plan->user, &init->problem))
        return false;
    /* A change of ids resets both. */
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* The guest counts as one of the user's processes. */
    return (unshare(CLONE_NEWCGROUP) == 0 && lower_limit(RLIMIT_NPROC, plan->limits.pids + 1) &&
            lower_limit(RLIMIT_CORE, 0) && (!plan->pinned || affinity_enforce(plan)) &&
            close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0) ||
           problem_errno(&init->problem, "cannot set the sandbox's limits");
}

static bool build_jail(struct init *init)
{
    struct message mapped, cgroup, start;
    if (!forget_caller(&init->problem))
        return false;
    await(init, "mapped", &mapped);
    message_release(&mapped);
    prctl(PR_SET_DUMPABLE, 0);
    if (!build_network(init) || !build_root(init) || !add_programs(init))
        return false;
    await(init, "cgroup", &cgroup);
    await(init, "start", &start);
    bool built = finish_root(init, &start) && describe_image_root(init) && send_namespaces(init) &&
                 take_limits(init, &cgroup);
    message_release(&start);
    message_release(&cgroup);
    return built;
}

void init_main(struct plan *plan, int init_socket, int channel)
{
    struct init init = {.plan = plan, .init_socket = init_socket, .masks.pins = -1};
    close_inherited(plan, init_socket, channel);
    coverage_keep_way_out();
    if (!plan->terminal)
        setsid();
    mode_t caller_umask = umask(0);
    if (build_jail(&init)) {
        umask(caller_umask);
        plan->runtime->start(plan, init_socket, channel, &init.problem);
    }
    init_socket_fail(init_socket, &init.problem);
}
