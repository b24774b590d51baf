/* Passes the revocation file on to the worker whenever it changes. inotify makes that prompt, and a
 * look every second covers a directory that is new, remote, or past the limit on watches. */
#include "base/file.h"
#include "gateway/keeper/state.h"
#include "tenant/revoked_file.h"

#include <errno.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LOOK_MS = 1000 };

struct revoked_watch {
    struct keeper *keeper;
    char *directory;
    int notices;
    struct watch noticed;
    struct timer next_look;
    struct stat seen; /* The file as it was when last read. */
    bool warned;      /* Of a failure that has lasted since. */
};

static bool is_unchanged(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void look(void *owner)
{
    struct revoked_watch *watch = owner;
    timer_start(&watch->next_look, LOOK_MS);
    inotify_add_watch(watch->notices, watch->directory, IN_MOVED_TO | IN_CLOSE_WRITE);

    AUTO_FREE char *path = path_join(watch->directory, REVOCATION_FILE);
    struct stat now = {0};
    struct channel *worker = watch->keeper->worker.control;
    if (!worker || (stat(path, &now) == 0 ? is_unchanged(&now, &watch->seen) : errno == ENOENT))
        return;
    AUTO_BUF struct buf lines = {0};
    struct problem problem;
    enum revocation_reading reading = revoked_file_read(watch->directory, &lines, &problem);
    if (reading != REVOCATIONS_READ && !watch->warned)
        say("some revocations may not be in force: %s", problem.text);
    /* The cause, such as a want of descriptors, may have passed by the next look. */
    watch->warned = reading == REVOCATIONS_UNREADABLE;
    if (reading == REVOCATIONS_UNREADABLE)
        return;
    watch->seen = now;
    channel_send(worker, (struct message){json_pack("{ss}", "type", "revoked"), buf_slice(&lines)});
}

static void on_notice(void *owner, UNUSED short ready)
{
    struct revoked_watch *watch = owner;
    char ignored[4096];
    if (read(watch->notices, ignored, sizeof ignored) > 0)
        look(watch);
}

void revoked_watch_stop(struct keeper *keeper)
{
    struct revoked_watch *watch = keeper->revocations;
    if (!watch)
        return;
    watch_want(&watch->noticed, 0);
    timer_stop(&watch->next_look);
    close_descriptor(&watch->notices);
    free(watch->directory);
    free(watch);
    keeper->revocations = NULL;
}

void revoked_watch_follow(struct keeper *keeper)
{
    const char *directory = keeper->current->revocation_directory;
    struct revoked_watch *watch = keeper->revocations;
    if (watch && directory && strcmp(watch->directory, directory) == 0)
        return;
    revoked_watch_stop(keeper);
    if (!directory)
        return;
    watch = keeper->revocations = must_calloc(1, sizeof *watch);
    watch->keeper = keeper;
    watch->directory = must_have(strdup(directory));
    watch->notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    watch_init(&watch->noticed, keeper->loop, watch->notices, on_notice, watch);
    if (watch->notices >= 0)
        watch_want(&watch->noticed, EV_READ);
    timer_init(&watch->next_look, keeper->loop, look, watch);
    /* So that there is something to watch. If this user may not make it, another can later. */
    struct problem ignored;
    UNUSED bool made = directory_make(directory, 0700, &ignored);
    look(watch);
}
