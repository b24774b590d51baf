#include "sandbox/changes/apply.h"

#include "sandbox/changes/protected.h"
#include "sandbox/plan.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

enum { MOST_SAID = 50, MOST_COPIES_BESIDE = 100 };

struct application {
    struct kept *kept;
    struct path_selection selection;
    const char *id;
    struct apply_result result;
};

bool path_is_selected(struct path_selection selection, const char *path)
{
    for (size_t i = 0; i < selection.count; i++)
        if (!selection.paths[i][0] || path_beneath(path, selection.paths[i]))
            return true;
    return selection.count == 0;
}

static bool may_say(const struct application *application)
{
    return application->result.conflicts + application->result.failures <= MOST_SAID;
}

static void fail(struct application *application, const struct change *change)
{
    application->result.failures++;
    if (may_say(application))
        say("cannot apply %s: %s", change->path, strerror(errno));
}

/* An earlier copy that the user has since edited stays too. */
static bool write_beside(struct application *application, const struct change *change,
                         char name[NAME_MAX + 1])
{
    struct kept *kept = application->kept;
    struct place from = folder_place(&kept->upper, change->path);
    struct place to = folder_place(&kept->host_making, change->path);
    const char *original = to.name;
    int room = NAME_MAX - (int)(strlen(application->id) + sizeof ".yett-.100");
    to.name = name;
    for (int attempt = 1; attempt <= MOST_COPIES_BESIDE; attempt++) {
        int len = snprintf(name, NAME_MAX + 1, "%.*s.yett-%s", room, original, application->id);
        if (attempt > 1)
            snprintf(name + len, (size_t)(NAME_MAX + 1 - len), ".%d", attempt);
        struct stat status;
        if (!place_stat(to, &status))
            return place_copy(from, to, COPY_AS_EDIT);
        if (place_same_content(from, to))
            return true;
    }
    errno = EEXIST;
    return false;
}

static void keep_hosts_version(struct application *application, const struct change *change)
{
    char name[NAME_MAX + 1];
    bool has_content = change->kind != CHANGE_DELETED && !S_ISDIR(change->mode);
    if (has_content && !write_beside(application, change, name)) {
        fail(application, change);
        return;
    }
    application->result.conflicts++;
    if (has_content && may_say(application))
        say("%s has changed on the host, and stays; the sandbox's is beside it, as %s",
            change->path, name);
    else if (may_say(application))
        say("%s has changed on the host, and stays; the sandbox %s", change->path,
            change->kind == CHANGE_DELETED ? "deleted it" : "has a directory there");
}

static void delete_entry(struct application *application, const struct change *change)
{
    struct kept *kept = application->kept;
    struct place place = folder_place(&kept->host, change->path);
    bool is_directory = S_ISDIR(change->before.mode);
    if (unlinkat(place.directory, place.name, is_directory ? AT_REMOVEDIR : 0) == 0)
        application->result.applied++;
    else if (errno == ENOTEMPTY)
        keep_hosts_version(application, change);
    else
        fail(application, change);
    if (is_directory) { /* Either may have it open as the last that it used. */
        folder_free(&kept->host);
        folder_free(&kept->host_making);
    }
}

static void apply_one(struct application *application, const struct change *change)
{
    struct kept *kept = application->kept;
    enum host_state state = kept_compare(kept, change);
    if (state == HOST_AS_AFTER)
        return;
    const char *why = protected_why(kept->masks, kept->workspace, change);
    if (!path_is_selected(application->selection, change->path)) {
        application->result.left++;
    } else if (why) {
        application->result.conflicts++;
        if (may_say(application))
            say("%s stays as it was, since %s", change->path, why);
    } else if (state == HOST_HAS_CHANGED) {
        keep_hosts_version(application, change);
    } else if (change->kind == CHANGE_DELETED) {
        delete_entry(application, change);
    } else {
        struct place from = folder_place(&kept->upper, change->path);
        if (place_copy(from, folder_place(&kept->host_making, change->path), COPY_AS_EDIT))
            application->result.applied++;
        else
            fail(application, change);
    }
}

static void apply_stage(struct application *application, bool deletions)
{
    const struct change_list *list = &application->kept->list;
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->changes[i];
        if (deletions ==
            (change->kind == CHANGE_DELETED || (change->flags & CHANGE_AFTER_DELETION)))
            apply_one(application, change);
    }
}

struct apply_result changes_apply(struct kept *kept, struct path_selection selection,
                                  const char *id)
{
    struct application application = {kept, selection, id};
    struct apply_result *result = &application.result;
    apply_stage(&application, false);
    if (result->failures)
        say("nothing was deleted, since not all that is new could be written");
    else
        apply_stage(&application, true);
    if (!may_say(&application))
        say("only the first %d conflicts and failures are named", MOST_SAID);
    if (kept->list.unread) {
        say("%llu changes cannot be applied, such as %s; what there is of them is in "
            "%s/" KEPT_UPPER,
            (unsigned long long)kept->list.unread, kept->list.first_unread.text, kept->path);
        result->failures += kept->list.unread;
    }
    return *result;
}
