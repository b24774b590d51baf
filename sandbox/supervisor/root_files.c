/* The files of a sandbox that had root inside, once its processes are gone. One child process gives
 * the shared ones back to the caller, lists the changes to the image, and removes those. Nothing
 * waits for the removal, which can take long. If that is cut short, a later launch finishes it. */
#include "base/file.h"
#include "sandbox/descriptors.h"
#include "sandbox/fs/image_changes.h"
#include "sandbox/fs/owners.h"
#include "sandbox/fs/tree.h"
#include "sandbox/supervisor/state.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void give_back_share(const struct plan *plan, const struct share *share)
{
    AUTO_CLOSE int top = tree_open_point(share->source);
    if (top >= 0 && !owners_give_back(&plan->user, top, plan->made, share->owner, share->group))
        say("some files in %s still belong to the sandbox's users; give them back with `yett "
            "run --user root --rw %s -- chown -R 0:0 %s`",
            share->source, share->source, share->source);
}

static void give_back(const struct supervisor *s)
{
    const struct plan *plan = &s->plan;
    const struct host_user *user = &plan->user;
    for (size_t i = 0; i < plan->share_count; i++)
        if (plan->shares[i].kind == SHARE_WRITABLE)
            give_back_share(plan, &plan->shares[i]);
    if (plan->kept.source)
        give_back_share(plan, &plan->kept);
    else if (s->jail.changes >= 0 &&
             !owners_give_back(user, s->jail.changes, 0, user->uid, user->gid))
        say("some changes to the workspace still belong to the sandbox's users");
}

static _Noreturn void work(struct supervisor *s, int result)
{
    const struct upper *upper = &s->plan.upper;
    int kept[] = {result, s->jail.changes, upper->path ? upper->changes : -1,
                  upper->path ? upper->folder : -1};
    descriptors_close_others(kept, COUNT_OF(kept));
    if (user_has_range(&s->plan.user))
        give_back(s);
    struct buf list = {0};
    if (upper->path && s->jail.own_files.len)
        image_changes_list(&s->plan, buf_slice(&s->jail.own_files), &list);
    /* Whoever reads the run's output must not wait for this process either. */
    descriptors_drop_input_and_output();
    dup2(STDOUT_FILENO, STDERR_FILENO);
    prctl(PR_SET_PDEATHSIG, 0);
    setsid();
    /* The last byte says that all went well. */
    buf_add_byte(&list, '\0');
    bool sent = fd_write_all(result, buf_slice(&list));
    close(result);
    upper_remove(upper);
    _exit(!sent);
}

void root_files_collect(struct supervisor *s)
{
    const struct plan *plan = &s->plan;
    if (s->jail.user_namespace < 0) {
        upper_remove(&plan->upper);
        return;
    }
    if (!plan->upper.path &&
        !(user_has_range(&plan->user) && (plan->share_count || plan->spec->out)))
        return;
    /* Otherwise the guest has ended every process, and only the record and the upper directory are
     * at stake: end_processes has waited if a share can be written. */
    if (s->cause != CAUSE_EXIT || !plan_on_host_kernel(plan))
        jail_reap(&s->jail);
    int ends[2] = {-1, -1};
    pid_t process = pipe2(ends, O_CLOEXEC) == 0 ? user_fork_for_files(s->jail.user_namespace) : -1;
    if (process == 0)
        work(s, ends[1]);
    close_descriptor(&ends[1]);
    AUTO_CLOSE int result = ends[0];
    AUTO_BUF struct buf list = {0};
    if (process < 0 || !fd_read_all(result, IMAGE_CHANGES_MAX_BYTES, &list) || !list.len)
        say("the process that collects the sandbox's files failed");
    else if (s->log)
        image_changes_record(buf_slice(&list), s->log, plan->id);
    if (process > 0 && !plan->upper.path)
        TEMP_FAILURE_RETRY(waitpid(process, NULL, 0));
}
