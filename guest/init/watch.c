#include "guest/init/watch.h"

#include "guest/init/entry.h"
#include "guest/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    EVENTS_BYTES = 16 * KIB,
    CHANGES = IN_CREATE | IN_MOVED_TO | IN_MODIFY | IN_DELETE | IN_MOVED_FROM | IN_ATTRIB,
};

/* Every path begins with the request's and a slash. Making that the working directory instead would
 * hold it open, and the kernel would not report its removal. */
struct directory {
    int descriptor;
    char *prefix; /* Its path and a slash. */
};

struct watcher {
    const struct guest_request *request;
    struct problem *problem;
    int inotify;
    struct directory *directories;
    size_t count;
};

static struct directory *find(struct watcher *watcher, int descriptor)
{
    for (size_t i = 0; i < watcher->count; i++)
        if (watcher->directories[i].descriptor == descriptor)
            return &watcher->directories[i];
    return NULL;
}

static char *join(const char *first, const char *second)
{
    char *joined;
    return must_have(asprintf(&joined, "%s%s", first, second) < 0 ? NULL : joined);
}

static bool report(struct watcher *watcher, enum guest_record_kind kind, const char *path)
{
    bool has_entry = (watcher->request->flags & GUEST_WITH_ENTRY) && kind != GUEST_REMOVED &&
                     kind != GUEST_MOVED_AWAY;
    const char *shown = path + strlen(watcher->directories[0].prefix);
    return (has_entry && entry_write(watcher->request, kind, path, shown, watcher->problem)) ||
           record_write(&(struct guest_record){kind, shown}, watcher->problem);
}

/* What was put in a new directory before it was watched has caused no event, so it is reported
 * here. A path that is no directory, or no longer there, is passed over. */
// NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it.
static bool add(struct watcher *watcher, const char *path, bool is_new)
{
    bool is_first = watcher->count == 0;
    int descriptor =
        inotify_add_watch(watcher->inotify, path,
                          CHANGES | IN_ONLYDIR | IN_EXCL_UNLINK | (is_first ? 0 : IN_DONT_FOLLOW));
    if (descriptor < 0)
        return (!is_first && (errno == ENOTDIR || errno == ENOENT || errno == EACCES)) ||
               problem_errno(watcher->problem, "cannot watch %s", watcher->request->path);
    if (find(watcher, descriptor))
        return true;
    if (watcher->count == WATCH_MAX_DIRECTORIES) {
        errno = ENOSPC;
        return problem_set(watcher->problem, "cannot watch %s: it has more than %d directories",
                           watcher->request->path, WATCH_MAX_DIRECTORIES);
    }
    char *prefix = join(path, "/");
    watcher->directories[watcher->count++] = (struct directory){descriptor, prefix};
    AUTO_BUF struct buf names = {0};
    if (!(watcher->request->flags & GUEST_RECURSIVE) ||
        !guest_directory_names(AT_FDCWD, path, &names))
        return true;
    struct slice rest = buf_slice(&names);
    for (const char *name; (name = guest_list_take(&rest));) {
        AUTO_FREE char *child = join(prefix, name);
        if ((is_new && !report(watcher, GUEST_CREATED, child)) || !add(watcher, child, is_new))
            return false;
    }
    return true;
}

static void forget_beneath(struct watcher *watcher, const char *path)
{
    AUTO_FREE char *prefix = join(path, "/");
    for (size_t i = watcher->count; i-- > 1;) {
        struct directory *directory = &watcher->directories[i];
        if (!slice_starts(slice_of(directory->prefix), slice_of(prefix)))
            continue;
        inotify_rm_watch(watcher->inotify, directory->descriptor);
        free(directory->prefix);
        *directory = watcher->directories[--watcher->count];
    }
}

static enum guest_record_kind kind_of(uint32_t mask)
{
    if (mask & (IN_CREATE | IN_MOVED_TO))
        return GUEST_CREATED;
    if (mask & IN_DELETE)
        return GUEST_REMOVED;
    if (mask & IN_MOVED_FROM)
        return GUEST_MOVED_AWAY;
    return mask & IN_MODIFY ? GUEST_WRITTEN : GUEST_ATTRIBUTES_CHANGED;
}

static bool take_event(struct watcher *watcher, const struct inotify_event *event)
{
    struct directory *directory = find(watcher, event->wd);
    if (event->mask & IN_Q_OVERFLOW) {
        errno = EOVERFLOW;
        return problem_set(watcher->problem, "%s changed faster than the changes were taken",
                           watcher->request->path);
    }
    if (directory == watcher->directories && (event->mask & IN_IGNORED)) {
        errno = ENOENT;
        return problem_set(watcher->problem, "%s was removed", watcher->request->path);
    }
    if (!directory || !event->len || !(event->mask & CHANGES))
        return true;
    AUTO_FREE char *path = join(directory->prefix, event->name);
    enum guest_record_kind kind = kind_of(event->mask);
    if (!report(watcher, kind, path))
        return false;
    if (!(event->mask & IN_ISDIR) || !(watcher->request->flags & GUEST_RECURSIVE))
        return true;
    if (kind == GUEST_REMOVED || kind == GUEST_MOVED_AWAY)
        forget_beneath(watcher, path);
    return kind != GUEST_CREATED || add(watcher, path, event->mask & IN_CREATE);
}

static bool take_events(struct watcher *watcher)
{
    AUTO_FREE char *events = must_have(malloc(EVENTS_BYTES));
    for (ssize_t got; (got = read(watcher->inotify, events, EVENTS_BYTES)) > 0;)
        for (size_t at = 0; at < (size_t)got;) {
            const struct inotify_event *event = (const void *)(events + at);
            if (!take_event(watcher, event))
                return false;
            at += sizeof *event + event->len;
        }
    return errno == EAGAIN ||
           problem_errno(watcher->problem, "cannot watch %s", watcher->request->path);
}

static bool is_remote(const char *path)
{
    static const uint32_t kinds[] = {NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, CIFS_SUPER_MAGIC,
                                     SMB2_SUPER_MAGIC, FUSE_SUPER_MAGIC};
    /* A microVM's root is FUSE, but its own kernel sees every change that the sandbox makes. */
    struct stat here, root;
    if (stat(path, &here) == 0 && stat("/", &root) == 0 && here.st_dev == root.st_dev)
        return false;
    struct statfs system = {0};
    statfs(path, &system);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if ((uint32_t)system.f_type == kinds[i])
            return true;
    return false;
}

bool watch_serve(const struct guest_request *request, struct problem *problem)
{
    AUTO_FREE struct directory *directories =
        must_have(malloc(WATCH_MAX_DIRECTORIES * sizeof *directories));
    struct watcher watcher = {request, problem, inotify_init1(IN_NONBLOCK), directories};
    if (watcher.inotify < 0)
        return problem_errno(problem, "cannot watch %s", request->path);
    if ((request->flags & GUEST_LOCAL_ONLY) && is_remote(request->path)) {
        errno = EREMOTE;
        return problem_set(problem, "cannot watch %s: it is on a network mount", request->path);
    }
    if (!add(&watcher, request->path, false) ||
        !record_write(&(struct guest_record){GUEST_WATCHING}, problem))
        return false;
    struct pollfd polls[] = {{STDIN_FILENO, POLLIN}, {watcher.inotify, POLLIN}};
    while (poll(polls, COUNT_OF(polls), -1) > 0) {
        bool is_asked = polls[0].revents && read(STDIN_FILENO, &(char){0}, 1) == 1;
        if (polls[0].revents && !is_asked)
            polls[0].fd = -1;
        if (!take_events(&watcher) ||
            (is_asked && !record_write(&(struct guest_record){GUEST_WATCHING}, problem)))
            return false;
    }
    return problem_errno(problem, "cannot watch %s", request->path);
}
