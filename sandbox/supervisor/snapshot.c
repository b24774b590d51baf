/* Makes an image of a running sandbox's files. The sandbox is paused while a child process copies
 * its upper directory, so the supervisor goes on serving. */
#include "base/file.h"
#include "guest/vm/wire.h"
#include "image/commit.h"
#include "sandbox/descriptors.h"
#include "sandbox/fs/own_files.h"
#include "sandbox/supervisor/state.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OWN_LIST_BYTES = 16 * MIB };

/* Paths, each with its NUL. Only a further child has the rights to look everywhere. */
static bool list_left_out(const struct supervisor *s, struct buf *list, struct problem *problem)
{
    int ends[2], status = 1;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return problem_errno(problem, "cannot make a pipe");
    pid_t child = user_fork_for_files(s->jail.user_namespace);
    if (child == 0) {
        own_files_list_untouched(buf_slice(&s->jail.own_files), s->plan.upper.changes, list);
        _exit(list->failed || !fd_write_all(ends[1], buf_slice(list)));
    }
    close(ends[1]);
    return (child > 0 && fd_read_all(ends[0], OWN_LIST_BYTES, list) &&
            waitpid(child, &status, 0) == child && status == 0) ||
           problem_set(problem, "cannot list yett's own files in the sandbox");
}

static bool commit(const struct supervisor *s, struct image_name name, bool with_memory,
                   struct problem *problem)
{
    struct buf list = {0}, paths = {0};
    if (!list_left_out(s, &list, problem))
        return false;
    const char *const end = NULL;
    for (struct slice rest = buf_slice(&list), path; slice_take_until(&rest, '\0', &path);)
        buf_add(&paths, (struct slice){(const char *)&path.at, sizeof path.at});
    buf_add(&paths, (struct slice){(const char *)&end, sizeof end});
    if (paths.failed)
        return problem_set(problem, "out of memory");
    /* With one id, an ordinary user writes its children's id maps itself, which takes this. */
    if (!user_has_range(&s->plan.user))
        prctl(PR_SET_DUMPABLE, 1);
    struct image_commit changes = {.base = s->plan.image,
                                   .upper = s->plan.upper.changes,
                                   .leave_out = (const char *const *)buf_slice(&paths).at,
                                   .transient = VM_SAVED_NAME,
                                   .with_transient = with_memory};
    return image_commit(&changes, name, problem);
}

static bool await_memory(int memory, struct problem *problem)
{
    *problem = (struct problem){0};
    if (memory >= 0 && read(memory, problem->text, sizeof problem->text - 1) <= 0)
        problem_set(problem, "the sandbox ended while its memory was being saved");
    return !problem->text[0];
}

static _Noreturn void work(struct supervisor *s, struct image_name name, int result, int memory)
{
    int kept[] = {result, memory, s->jail.user_namespace, s->plan.upper.changes,
                  s->plan.image->lock};
    descriptors_close_others(kept, COUNT_OF(kept));
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct problem problem;
    if (await_memory(memory, &problem) && commit(s, name, memory >= 0, &problem))
        problem.text[0] = '\0';
    _exit(write(result, problem.text, strlen(problem.text) + 1) < 0);
}

static void finish(struct supervisor *s, const char *refusal)
{
    struct snapshot *snapshot = &s->snapshot;
    watch_want(&snapshot->watch, 0);
    close(snapshot->result);
    kill(snapshot->process, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(snapshot->process, NULL, 0));
    struct problem problem;
    if (snapshot->memory >= 0 && !snapshot->resumes && s->phase != PHASE_ENDING &&
        !s->plan.runtime->pause(&s->jail.freezer, &problem))
        snapshot->resumes = true;
    close_descriptor(&snapshot->memory);
    struct snapshot ended = *snapshot;
    snapshot->process = 0;
    if (!refusal) {
        events_begin(s, "snapshot");
        audit_string(s->log, "image", ended.name);
        audit_end(s->log);
    }
    free(ended.name);
    if (ended.resumes)
        supervisor_resume(s);
    ended.on_done(ended.owner, refusal);
}

static void on_result(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    struct problem why = {0};
    if (read(s->snapshot.result, why.text, sizeof why.text - 1) <= 0)
        problem_set(&why, "the process that was making the snapshot was killed");
    finish(s, why.text[0] ? why.text : NULL);
}

bool snapshot_is_possible(const struct supervisor *s, struct problem *problem)
{
    if (s->had_lease)
        return problem_set(problem, "the sandbox was handed a lease, and may have copied it to any "
                                    "file; make the snapshot from a sandbox that has none");
    if (!s->plan.image)
        return problem_set(problem, "the sandbox runs on the host's system, and a snapshot needs "
                                    "one that was started with --image");
    return !s->snapshot.process ||
           problem_set(problem, "another snapshot of the sandbox is being made; wait for it");
}

bool snapshot_can_keep_memory(const struct supervisor *s)
{
    return s->plan.runtime->save && s->plan.image && !s->plan.strict;
}

bool snapshot_start(struct supervisor *s, struct image_name name, enum snapshot_kind kind,
                    void (*on_done)(void *, const char *), void *owner, struct problem *problem)
{
    bool resumes = !s->paused;
    int ends[2] = {-1, -1};
    bool with_memory = kind == SNAPSHOT_ALL && s->plan.runtime->save;
    if (with_memory && s->plan.strict)
        return problem_set(problem, "a microVM's memory is saved in its root, which --profile "
                                    "strict makes read-only; make the snapshot without that");
    if (!snapshot_is_possible(s, problem) || !supervisor_pause(s, problem))
        return false;
    const struct runtime *runtime = s->plan.runtime;
    AUTO_BUF struct buf names = {0};
    if (with_memory && s->attachment)
        attachment_list_names(s->attachment, &names);
    int memory = with_memory ? runtime->save(&s->jail.freezer, s->jail.init_socket,
                                             buf_slice(&names), problem)
                             : -1;
    pid_t process = (!with_memory || memory >= 0) && pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (process == 0)
        work(s, name, ends[1], memory);
    close_descriptor(&ends[1]);
    if (process < 0) {
        problem_errno(problem, "cannot start the process that makes a snapshot");
        close_descriptor(&ends[0]);
        close_descriptor(&memory);
        if (resumes || with_memory)
            supervisor_resume(s);
        return false;
    }
    s->snapshot = (struct snapshot){process, ends[0], resumes, must_have(strdup(name.reference)),
                                    on_done, owner};
    s->snapshot.memory = memory;
    supervisor_watch(s, &s->snapshot.watch, ends[0], on_result);
    return true;
}

void snapshot_cancel(struct supervisor *s)
{
    if (!s->snapshot.process)
        return;
    s->snapshot.resumes = false;
    finish(s, "the sandbox was resumed or ended before its snapshot was complete");
}
