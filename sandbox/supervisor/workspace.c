/* What becomes of the changes to a sandbox's workspace: they are put on record, and then kept,
 * copied to --out, or dropped. */
#include "base/clock.h"
#include "base/file.h"
#include "sandbox/changes/events.h"
#include "sandbox/changes/kept.h"
#include "sandbox/changes/notable.h"
#include "sandbox/changes/out.h"
#include "sandbox/fs/copy_on_write.h"
#include "sandbox/supervisor/state.h"

#include <inttypes.h>
#include <time.h>

enum { WARN_PAST_MIB = 10 * 1024 };

/* On disk they outlast a supervisor that is killed. But only a tmpfs can give ENOSPC at a limit. */
static bool prepare_keeping(struct supervisor *s, struct problem *problem)
{
    struct plan *plan = &s->plan;
    if (!s->entry.path && !listing_create(s, problem))
        return false;
    s->workspace.folder = path_join(s->entry.path, REGISTRY_CHANGES);
    if (!kept_create(s->workspace.folder, problem))
        return false;
    char real[PATH_MAX];
    if (!plan->asked.disk_bytes && realpath(s->workspace.folder, real) &&
        kept_can_be_upper(real, plan->workspace))
        plan->kept.source = must_have((void *)arena_printf(&plan->arena, "%s", real).at);
    else
        registry_update(&s->entry, json_pack("{sb}", "changes_in_memory", true));
    return true;
}

bool workspace_prepare(struct supervisor *s, struct problem *problem)
{
    const struct plan *plan = &s->plan;
    /* Rounded up, so that a file that was written just before is not taken for a later one. */
    s->workspace.launched_ns = (uint64_t)clock_wall_ms() * 1000000 + 999999;
    if (!copy_on_write_check(plan, problem) || !out_open(plan, &s->workspace.out, problem))
        return false;
    return !plan_copies_on_write(plan) || plan->spec->out || plan->spec->remove ||
           prepare_keeping(s, problem) ||
           problem_prefix(problem, "the workspace's changes could not be kept (with --rm they need "
                                   "not be)");
}

/* Files get their times from a clock that lags by up to a tick. Until that has passed the launch,
 * what the sandbox writes would look older than the launch. The bound is for a change of the date.
 */
void workspace_await_file_clock(const struct supervisor *s)
{
    enum { PAUSE_US = 250, MOST_PAUSES = 200 };
    for (int pauses = 0; s->plan.spec->write_through && pauses < MOST_PAUSES; pauses++) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
        if ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec > s->workspace.launched_ns)
            return;
        usleep(PAUSE_US);
    }
}

bool workspace_describe(struct supervisor *s, struct problem *problem)
{
    struct workspace *workspace = &s->workspace;
    return !workspace->folder ||
           kept_describe(workspace->folder, s->plan.workspace, workspace->launched_ns,
                         buf_slice(&workspace->masks), problem);
}

static void warn_of_total(void)
{
    struct problem ignored;
    CLEANUP(registry_list_free) struct registry_list list;
    uint64_t bytes = 0;
    for (size_t i = registry_list(&list, &ignored) ? list.count : 0; i-- > 0;) {
        if (registry_has_changes(&list.entries[i]))
            bytes += (uint64_t)json_integer_value(
                json_object_get(list.entries[i].state, "changes_bytes"));
    }
    if (bytes / MIB > WARN_PAST_MIB)
        say("the kept changes of all sandboxes add up to %" PRIu64 " GiB; `yett ps --all` lists "
            "them, and `yett rm ID` drops those of one",
            bytes / MIB / 1024);
}

static void report_kept(struct supervisor *s, const struct change_list *list)
{
    uint64_t counts[CHANGE_DELETED + 1] = {0}, bytes = 0;
    for (size_t i = 0; i < list->count; i++) {
        counts[list->changes[i].kind]++;
        bytes += list->changes[i].size;
    }
    registry_update(&s->entry, json_pack("{sI sI}", "changes", (json_int_t)list->count,
                                         "changes_bytes", (json_int_t)bytes));
    say("%zu change%s to the workspace %s kept (%" PRIu64 " created, %" PRIu64 " changed, %" PRIu64
        " deleted); `yett diff %s` shows and `yett apply %s` applies them",
        list->count, list->count == 1 ? "" : "s", list->count == 1 ? "is" : "are",
        counts[CHANGE_CREATED], counts[CHANGE_CHANGED], counts[CHANGE_DELETED], s->plan.id,
        s->plan.id);
    notable_report(list);
    warn_of_total();
}

/* False if something was lost. */
static bool keep(struct supervisor *s, struct change_list *list, int lower)
{
    bool in_place = s->plan.kept.source != NULL;
    struct problem problem;
    kept_select(list);
    if (!list->count && !list->unread)
        return true;
    s->workspace.has_changes = true;
    bool saved = kept_save(s->workspace.folder, list, in_place ? -1 : s->jail.changes, lower,
                           s->plan.limits.disk_bytes, &problem);
    report_kept(s, list);
    if (!saved && !in_place)
        say("deletions are not among them: %s", problem.text);
    if (list->unread)
        say("%" PRIu64 " more cannot be applied, such as %s", list->unread,
            list->first_unread.text);
    return in_place || (saved && !list->unread);
}

static bool finish_copy(struct supervisor *s)
{
    const struct plan *plan = &s->plan;
    AUTO_CLOSE int lower = plan_copies_on_write(plan) ? open(plan->workspace, DIRECTORY_FLAGS) : -1;
    AUTO_CHANGE_LIST struct change_list list = {0};
    change_list_scan(&list, s->jail.changes, lower);
    change_events_write(&list, plan->workspace, s->log, plan->id);
    if (s->workspace.out >= 0) {
        notable_report(&list);
        return out_collect(plan, &list, s->jail.changes, s->workspace.out,
                           buf_slice(&s->workspace.masks));
    }
    return !s->workspace.folder || keep(s, &list, lower);
}

void workspace_finish(struct supervisor *s)
{
    struct workspace *workspace = &s->workspace;
    if (s->log && s->jail.changes >= 0 && !finish_copy(s) && s->status == 0)
        s->status = STATUS_OWN_FAILURE;
    if (s->log && s->plan.spec->write_through)
        notable_report_written(s->plan.workspace, workspace->launched_ns);
    if (workspace->folder && !workspace->has_changes)
        kept_discard_files(workspace->folder);
}

void workspace_free(struct workspace *workspace)
{
    close_descriptor(&workspace->out);
    buf_free(&workspace->masks);
    free(workspace->folder);
}
