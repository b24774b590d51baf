#include "sandbox/fs/changes.h"

#include "base/file.h"
#include "base/replace.h"
#include "sandbox/fs/masks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { DIRECTORY_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC };

struct walk {
    const struct plan *plan;
    struct audit_log *log;
    struct slice kept;
    struct buf path; /* Of the entry in hand, as the sandbox knew it. */
    uint64_t count, deleted, lost;
    uint64_t room_bytes; /* Holes and hard links could make a copy far larger than the original. */
    bool collects;
};

/* One directory in the three trees. Any but `upper` may be -1. */
struct level {
    int upper, lower, out;
    int depth;
    bool opaque; /* It, or one above it, was made afresh: nothing of `lower` shows through. */
};

static void record(struct walk *walk, const char *change, const struct stat *status)
{
    if (++walk->count > CHANGES_MAX_EVENTS)
        return;
    audit_begin(walk->log, "file", walk->plan->id);
    audit_string(walk->log, "change", change);
    audit_text(walk->log, "path", buf_slice(&walk->path));
    if (status)
        audit_number(walk->log, "size", status->st_size);
    audit_end(walk->log);
}

static void lose(struct walk *walk, const char *why)
{
    if (walk->collects && walk->lost++ == 0)
        say("--out lacks %s: %s", buf_text(&walk->path), why);
}

typedef void visitor(struct walk *, const struct level *, const char *name);

static void each_entry(struct walk *walk, int directory, const struct level *level, visitor *visit)
{
    int fd = openat(directory, ".", DIRECTORY_FLAGS);
    if (fd < 0) {
        lose(walk, strerror(errno));
        return;
    }
    DIR *entries = must_have(fdopendir(fd));
    size_t len = walk->path.len;
    for (struct dirent *entry; (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        buf_printf(&walk->path, "/%s", entry->d_name);
        visit(walk, level, entry->d_name);
        buf_truncate(&walk->path, len);
    }
    closedir(entries);
}

/* Records the lower entry, and all beneath it, as deleted. */
static void visit_deleted(struct walk *walk, const struct level *level, const char *name)
{
    AUTO_CLOSE int lower = openat(level->lower, name, DIRECTORY_FLAGS);
    if (lower >= 0 && level->depth < CHANGES_MAX_DEPTH)
        each_entry(walk, lower, &(struct level){.lower = lower, .depth = level->depth + 1},
                   visit_deleted);
    walk->deleted++;
    record(walk, "deleted", NULL);
}

static void visit_if_gone(struct walk *walk, const struct level *level, const char *name)
{
    struct stat status;
    if (fstatat(level->upper, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        visit_deleted(walk, level, name);
}

static bool copy_file(const struct level *level, const char *name, const struct stat *status)
{
    if (!(status->st_mode & S_IRUSR) && fchmodat(level->upper, name, S_IRUSR, 0) != 0)
        return false;
    AUTO_CLOSE int from = openat(level->upper, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (from < 0)
        return false;
    CLEANUP(replacement_close) struct replacement to;
    if (!replacement_open(&to, level->out, (status->st_mode & 0777) | S_IRUSR))
        return false;
    for (off_t at = 0; at < status->st_size;)
        if (sendfile(to.fd, from, &at, (size_t)(status->st_size - at)) <= 0)
            return false;
    return futimens(to.fd, (struct timespec[]){status->st_atim, status->st_mtim}) == 0 &&
           replacement_commit(&to, name);
}

static bool copy_link(const struct level *level, const char *name)
{
    char target[PATH_MAX] = {0};
    return readlinkat(level->upper, name, target, sizeof target - 1) > 0 &&
           replace_with_link(level->out, name, target);
}

static void collect(struct walk *walk, const struct level *level, const char *name,
                    const struct stat *status)
{
    if (level->out < 0 || !(S_ISREG(status->st_mode) || S_ISLNK(status->st_mode)))
        return;
    if ((uint64_t)status->st_size > walk->room_bytes) {
        lose(walk, "it would take the copies past the disk limit (--disk)");
        return;
    }
    walk->room_bytes -= (uint64_t)status->st_size;
    if (!(S_ISLNK(status->st_mode) ? copy_link(level, name) : copy_file(level, name, status)))
        lose(walk, strerror(errno));
}

static int open_out_directory(struct walk *walk, int parent, const char *name)
{
    if (parent < 0)
        return -1;
    int out =
        replace_with_directory(parent, name, 0777) ? openat(parent, name, DIRECTORY_FLAGS) : -1;
    if (out < 0)
        lose(walk, strerror(errno));
    return out;
}

static void visit_upper(struct walk *walk, const struct level *level, const char *name);

static void visit_directory(struct walk *walk, const struct level *level, const char *name)
{
    if (level->depth == CHANGES_MAX_DEPTH) {
        lose(walk, "it is nested too deeply");
        return;
    }
    AUTO_CLOSE int upper = fchmodat(level->upper, name, S_IRWXU, 0) == 0
                               ? openat(level->upper, name, DIRECTORY_FLAGS)
                               : -1;
    if (upper < 0) {
        lose(walk, strerror(errno));
        return;
    }
    AUTO_CLOSE int lower = openat(level->lower, name, DIRECTORY_FLAGS);
    AUTO_CLOSE int out = open_out_directory(walk, level->out, name);
    char mark = 0;
    bool opaque =
        level->opaque || (fgetxattr(upper, "user.overlay.opaque", &mark, 1) == 1 && mark == 'y');
    struct level next = {upper, lower, out, level->depth + 1, opaque};
    if (lower < 0)
        record(walk, "created", NULL);
    else if (opaque)
        each_entry(walk, lower, &next, visit_if_gone);
    each_entry(walk, upper, &next, visit_upper);
}

/* --out may be a project, with its policy and its git hooks, or the workspace itself. */
static bool must_be_kept(struct walk *walk)
{
    bool is_private = masks_has(walk->kept, MASK_HIDE, buf_slice(&walk->path));
    if (!is_private && !masks_has(walk->kept, MASK_READ_ONLY, buf_slice(&walk->path)))
        return false;
    say("--out leaves %s%s as it was, since %s", walk->plan->spec->out,
        path_beneath(buf_text(&walk->path), walk->plan->workspace),
        is_private ? "it is one of yett's private files"
                   : "the host obeys it (for git's files, --writable-git lifts this)");
    return true;
}

static void visit_upper(struct walk *walk, const struct level *level, const char *name)
{
    struct level uncollected = *level;
    uncollected.out = -1;
    if (level->out >= 0 && must_be_kept(walk))
        level = &uncollected;
    struct stat status, before;
    if (fstatat(level->upper, name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
        lose(walk, strerror(errno));
        return;
    }
    bool existed = fstatat(level->lower, name, &before, AT_SYMLINK_NOFOLLOW) == 0;
    bool is_whiteout = S_ISCHR(status.st_mode);
    if (existed && (is_whiteout || S_ISDIR(before.st_mode) != S_ISDIR(status.st_mode))) {
        visit_deleted(walk, level, name);
        existed = false;
    }
    if (S_ISDIR(status.st_mode)) {
        visit_directory(walk, level, name);
    } else if (!is_whiteout) {
        record(walk, existed ? "changed" : "created", &status);
        collect(walk, level, name, &status);
    }
}

bool changes_open_out(const struct plan *plan, int *out, struct problem *problem)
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

static void report(const struct walk *walk)
{
    unsigned long long count = walk->count;
    if (count > CHANGES_MAX_EVENTS) {
        audit_begin(walk->log, "file", walk->plan->id);
        audit_string(walk->log, "change", "unlisted");
        audit_string(walk->log, "path", walk->plan->workspace);
        audit_number(walk->log, "count", (int64_t)count - CHANGES_MAX_EVENTS);
        audit_end(walk->log);
    }
    if (walk->lost > 1)
        say("--out lacks %llu more", (unsigned long long)walk->lost - 1);
    if (walk->collects && walk->deleted)
        say("--out does not show what was deleted (%llu); `yett log --type file` does",
            (unsigned long long)walk->deleted);
    if (!walk->collects && count && plan_copies_on_write(walk->plan))
        say("%llu change%s to the workspace %s dropped; keep changes with --out DIR or --workspace "
            "DIR:rw",
            count, count == 1 ? "" : "s", count == 1 ? "was" : "were");
}

bool changes_collect(const struct plan *plan, int changes, int out, struct slice kept,
                     struct audit_log *log)
{
    struct walk walk = {plan, log, kept, .room_bytes = plan->limits.disk_bytes,
                        .collects = out >= 0};
    AUTO_CLOSE int lower = plan_copies_on_write(plan) ? open(plan->workspace, DIRECTORY_FLAGS) : -1;
    buf_add_text(&walk.path, plan->workspace);
    fchmod(changes, S_IRWXU);
    each_entry(&walk, changes, &(struct level){changes, lower, out}, visit_upper);
    report(&walk);
    buf_free(&walk.path);
    return walk.lost == 0;
}
