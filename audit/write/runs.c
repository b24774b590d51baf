/* A record is named TIME_ID.jsonl, so that names sort by age and no file need be examined. */
#include "audit/write/runs.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/user_directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STAMP_BYTES = sizeof "20260102T030405.678Z_" - 1, ID_BYTES = 128 };
static const struct slice suffix = SLICE_INIT(".jsonl");

struct records {
    struct dirent **entries; /* Oldest first. */
    size_t count;
};

static int is_record(const struct dirent *entry)
{
    struct slice name = slice_of(entry->d_name);
    return slice_ends(name, suffix) && slice_ends(slice_first(name, STAMP_BYTES), SLICE("Z_")) &&
           ascii_digit(name.at[0]);
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static struct records records_list(const char *directory)
{
    struct dirent **entries = NULL;
    int count = scandir(directory, &entries, is_record, by_name);
    return (struct records){entries, GREATER(count, 0)};
}

static void records_free(struct records *records)
{
    for (size_t i = 0; i < records->count; i++)
        free(records->entries[i]);
    free(records->entries);
}

void audit_runs_prune(const char *record)
{
    AUTO_FREE char *directory = must_have(strndup(record, strrchr(record, '/') - record));
    CLEANUP(records_free) struct records records = records_list(directory);
    for (size_t i = 0; i + AUDIT_RUNS_KEPT < records.count; i++) {
        AUTO_FREE char *path = path_join(directory, records.entries[i]->d_name);
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
            unlink(path);
    }
}

static void add_id_and_suffix(struct buf *name, const char *id)
{
    for (size_t i = 0; id[i] && i < ID_BYTES; i++)
        buf_add_byte(name, ascii_alnum(id[i]) || id[i] == '.' || id[i] == '_' ? id[i] : '-');
    buf_add(name, suffix);
}

/* Whether the directory, or the nearest one above it that exists, can be written. */
static bool may_make(const char *directory)
{
    AUTO_FREE char *path = must_have(strdup(directory));
    while (access(path, W_OK | X_OK) != 0) {
        char *slash = strrchr(path, '/');
        if (errno != ENOENT || !slash || !slash[1])
            return false;
        slash[slash == path] = '\0';
    }
    return true;
}

char *audit_runs_directory(struct problem *problem)
{
    AUTO_FREE char *state = state_directory(problem);
    char *runs = state ? path_join(state, "runs") : NULL;
    if (runs && may_make(runs))
        return runs;
    free(runs);
    struct problem cause;
    char *temporary = user_temporary_directory("runs", &cause);
    if (!temporary)
        problem_set(problem,
                    "the state directory cannot be written, and %s; set HOME or XDG_STATE_HOME",
                    cause.text);
    return temporary;
}

char *audit_run_create(const char *id, struct problem *problem)
{
    AUTO_FREE char *directory = audit_runs_directory(problem);
    if (!directory || !directory_make(directory, 0700, problem)) {
        problem_prefix(problem, "there is no place for the run's record (name one with --audit)");
        return NULL;
    }

    char now[RFC3339_BYTES];
    rfc3339_format(clock_wall_ms(), now);
    AUTO_BUF struct buf name = {0};
    for (size_t i = 0; i < sizeof now; i++)
        if (now[i] != '-' && now[i] != ':')
            buf_add_byte(&name, now[i]);
    buf_add_byte(&name, '_');
    add_id_and_suffix(&name, id);
    return path_join(directory, buf_text(&name));
}

char *audit_run_find(const char *id, struct problem *problem)
{
    AUTO_FREE char *directory = audit_runs_directory(problem);
    if (!directory)
        return NULL;
    AUTO_BUF struct buf ending = {0};
    if (id)
        add_id_and_suffix(&ending, id);

    CLEANUP(records_free) struct records records = records_list(directory);
    for (size_t i = records.count; i-- > 0;) {
        const char *name = records.entries[i]->d_name;
        if (!id || slice_equal(slice_after(slice_of(name), STAMP_BYTES), buf_slice(&ending)))
            return path_join(directory, name);
    }
    if (id)
        problem_set(problem, "no run named %s has a record in %s", id, directory);
    else
        problem_set(problem, "no run has left a record in %s; name an audit file", directory);
    return NULL;
}
