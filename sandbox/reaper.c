#include "sandbox/reaper.h"

#include "sandbox/coverage.h"
#include "sandbox/link.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MASK_CHECK_MS = 250, BLOCK_BYTES = 512 };

struct tender {
    const struct plan *plan;
    pid_t command;
    struct masks *masks;
    int link, children;
    struct watch link_watch, children_watch;
    struct timer deadline, mask_check;
    int wait_status; /* The command's. */
    bool timed_out;
    /* One report of a stop waits for its answer. More could fill the link of a launcher that has
     * stopped too, and block the init past its deadline. */
    bool stop_reported;
    struct loop *loop;
};

static json_int_t milliseconds(struct timeval time)
{
    return time.tv_sec * 1000 + time.tv_usec / 1000;
}

static _Noreturn void finish(struct tender *tender, struct publisher *publisher)
{
    int wait_status = tender->wait_status;
    watch_want(&tender->link_watch, 0);
    watch_want(&tender->children_watch, 0);
    timer_stop(&tender->deadline);
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0 || errno == EINTR)
        continue;
    publish_drain(publisher);
    struct rusage used = {0};
    getrusage(RUSAGE_CHILDREN, &used);
    link_send(tender->link,
              json_pack("{ss si si si sI sI sI}", "type", "exited", "status",
                        WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0, "signal",
                        WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0, "timed_out",
                        tender->timed_out, "cpu_ms",
                        milliseconds(used.ru_utime) + milliseconds(used.ru_stime), "io_read_bytes",
                        (json_int_t)used.ru_inblock * BLOCK_BYTES, "io_write_bytes",
                        (json_int_t)used.ru_oublock * BLOCK_BYTES),
              NULL, 0);
    coverage_save();
    _exit(0);
}

static void on_children(void *owner, UNUSED short ready)
{
    struct tender *tender = owner;
    struct signalfd_siginfo ignored;
    if (read(tender->children, &ignored, sizeof ignored) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (pid != tender->command)
            continue;
        if (!WIFSTOPPED(status)) {
            tender->wait_status = status;
            loop_stop(tender->loop);
            return;
        }
        if (!tender->stop_reported)
            link_send(tender->link,
                      json_pack("{ss si}", "type", "stopped", "number", WSTOPSIG(status)), NULL, 0);
        tender->stop_reported = true;
    }
}

static void on_deadline(void *owner)
{
    struct tender *tender = owner;
    tender->timed_out = true;
    loop_stop(tender->loop);
}

/* From in here, the launcher's process group has no number. */
static bool in_launcher_group(pid_t pid)
{
    return getpgid(pid) == 0;
}

static void signal_group(int number)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (struct dirent *entry; (entry = readdir(processes));) {
        uint64_t pid;
        if (slice_to_u64(slice_of(entry->d_name), &pid) && pid != 1 &&
            in_launcher_group((pid_t)pid))
            kill((pid_t)pid, number);
    }
    closedir(processes);
}

static void on_link(void *owner, UNUSED short ready)
{
    struct tender *tender = owner;
    AUTO_BUF struct buf storage = {0};
    struct message message;
    if (!message_receive(tender->link, -1, &storage, &message))
        _exit(STATUS_OWN_FAILURE);
    int number = (int)message_number(&message, "number");
    enum signal_reach reach = (enum signal_reach)message_number(&message, "reach");
    message_release(&message);
    tender->stop_reported = false;

    if (reach == REACH_GROUP) {
        signal_group(number);
    } else if (reach == REACH_COMMAND || !in_launcher_group(tender->command)) {
        /* A command that leads a group is a job, and a job is signalled whole. */
        if (kill(-tender->command, number) != 0)
            kill(tender->command, number);
    }
}

static void check_masks(void *owner)
{
    struct tender *tender = owner;
    struct problem problem;
    if (!masks_renew(tender->masks, &problem))
        link_fail(tender->link, STATUS_OWN_FAILURE, &problem);
    timer_start(&tender->mask_check, MASK_CHECK_MS);
}

static void on_mounts_changed(UNUSED int fd, UNUSED short ready, void *owner)
{
    check_masks(owner);
}

/* The mount table wakes its readers when a mask falls. The timer is for files that are new. */
static bool watch_masks(struct tender *tender, struct loop *loop)
{
    int mounts = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
    timer_init(&tender->mask_check, loop, check_masks, tender);
    timer_start(&tender->mask_check, MASK_CHECK_MS);
    struct event *changed = must_have(event_new(
        loop_base(loop), mounts, EV_READ | EV_ET | EV_PERSIST, on_mounts_changed, tender));
    return mounts >= 0 && event_add(changed, NULL) == 0;
}

void tend(const struct plan *plan, pid_t command, struct masks *masks, struct publisher *publisher,
          int link)
{
    /* Whoever reads the command's output sees its end as soon as the command closes it. */
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    struct tender tender = {plan, command, masks, link, signalfd(-1, &children, SFD_NONBLOCK)};
    struct loop *loop = tender.loop = must_have(loop_new());
    watch_init(&tender.link_watch, loop, link, on_link, &tender);
    watch_init(&tender.children_watch, loop, tender.children, on_children, &tender);
    timer_init(&tender.deadline, loop, on_deadline, &tender);
    if (plan->limits.timeout_ms)
        timer_start(&tender.deadline, plan->limits.timeout_ms);
    publish_start(publisher, loop);
    if (tender.children >= 0 && watch_want(&tender.link_watch, EV_READ) &&
        watch_want(&tender.children_watch, EV_READ) &&
        (!masks->list.len || watch_masks(&tender, loop))) {
        loop_run(loop);
        finish(&tender, publisher);
    }

    struct problem problem;
    problem_errno(&problem, "cannot watch over the command");
    link_fail(link, STATUS_OWN_FAILURE, &problem);
}
