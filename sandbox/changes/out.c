#include "sandbox/changes/out.h"

#include "base/file.h"
#include "sandbox/changes/protected.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

bool out_open(const struct plan *plan, int *out, struct problem *problem)
{
    const char *path = plan->spec->out;
    if (!path)
        return true;
    if (!directory_make(path, 0777, problem))
        return problem_prefix(problem, "--out");
    *out = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (*out >= 0 && faccessat(*out, ".", W_OK, 0) == 0) ||
           problem_errno(problem, "--out %s", path);
}

/* Returns why it was not copied, or NULL. Holes and hard links could make the copies far larger
 * than the originals, so they are counted. */
static const char *collect(const struct change *change, struct folder *upper, struct folder *out,
                           uint64_t *room_bytes)
{
    uint64_t size = S_ISDIR(change->mode) ? 0 : change->size;
    if (size > *room_bytes)
        return "it would take the copies past the disk limit (--disk)";
    *room_bytes -= size;
    struct place from = folder_place(upper, change->path);
    return place_copy(from, folder_place(out, change->path), COPY_WITH_TIMES) ? NULL
                                                                              : strerror(errno);
}

bool out_collect(const struct plan *plan, const struct change_list *list, int upper, int out,
                 struct slice masks)
{
    AUTO_FOLDER struct folder from = folder_of(upper, PARENTS_FAIL);
    AUTO_FOLDER struct folder to = folder_of(out, PARENTS_REPLACE);
    uint64_t room_bytes = plan->limits.disk_bytes, lost = list->unread, deleted = 0;
    const char *last_protected = NULL;
    if (list->unread)
        say("--out lacks %s/%s", plan->workspace, list->first_unread.text);
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->changes[i];
        deleted += change->kind == CHANGE_DELETED;
        if (!change_can_be_copied(change) ||
            (last_protected && path_beneath(change->path, last_protected)))
            continue;
        const char *why = protected_why(masks, plan->workspace, change);
        if (why) {
            say("--out leaves %s/%s as it was, since %s", plan->spec->out, change->path, why);
            last_protected = change->path;
        } else if ((why = collect(change, &from, &to, &room_bytes)) && lost++ == 0) {
            say("--out lacks %s/%s: %s", plan->workspace, change->path, why);
        }
    }
    if (lost > 1)
        say("--out lacks %" PRIu64 " more", lost - 1);
    if (deleted)
        say("--out does not show what was deleted (%" PRIu64 "); `yett log --type file` does",
            deleted);
    return lost == 0;
}
