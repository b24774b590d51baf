/* Local secrets: variables, files, and ids written in the policy. */
#include "secrets/backends/backends.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

/* A file is opened by its path each time, which follows any way of rotating it: rewriting,
 * renaming, or swapping a link as Kubernetes does. */
enum { FILE_REFRESH_MS = 1000 };

static void succeed_without_expiry(struct job *job, struct slice text)
{
    value_set_text(job->value, text);
    job->value->refresh_ms = job->value->expires_ms = SECRET_NEVER;
    job_succeed(job);
}

void literal_fetch(struct job *job)
{
    succeed_without_expiry(job, slice_of(job->source->subject));
}

/* Kubernetes fills a variable from a file's bytes, its final newline included. */
struct slice env_value(const char *name)
{
    struct slice value = without_final_newline(slice_of(getenv(name)));
    slice_take_prefix(&value, SLICE("\xef\xbb\xbf"));
    return value;
}

const char *job_home_path(struct job *job, const char *name, const char *usual)
{
    struct slice path = env_value(name), home = env_value("HOME");
    if (path.len && !slice_take_prefix(&path, SLICE("~/")))
        return arena_copy(&job->arena, path).at;
    if (path.len == 0)
        path = slice_of(usual);
    return home.len ? arena_printf(&job->arena, "%.*s/%.*s", SLICE_ARG(home), SLICE_ARG(path)).at
                    : NULL;
}

void env_fetch(struct job *job)
{
    const char *name = job->source->subject, *text = getenv(name);
    if (env_value(name).len)
        succeed_without_expiry(job, env_value(name));
    else
        job_fail(job, JOB_FAILED, "the variable %s is %s; export it to yett", name,
                 text ? "empty" : "not set");
}

bool job_read_file(struct job *job, const char *path, struct slice *text)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    AUTO_BUF struct buf content = {.sensitive = true};
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && !S_ISREG(status.st_mode)) {
        job_fail(job, JOB_FAILED, "%s is not a regular file; for a pipe, use 'command'", path);
        return false;
    }
    if (fd < 0 || !fd_read_all(fd, SECRET_VALUE_BYTES + SLICE("\r\n").len, &content)) {
        if (errno == EFBIG)
            job_fail(job, JOB_FAILED, "%s is too large: over %d bytes", path, SECRET_VALUE_BYTES);
        else
            job_fail(job, JOB_FAILED, "cannot read %s: %s", path, strerror(errno));
        return false;
    }
    *text = without_final_newline(job_keep(job, &content));
    slice_take_prefix(text, SLICE("\xef\xbb\xbf")); /* Some editors begin UTF-8 with a mark. */
    if (text->len == 0)
        job_fail(job, JOB_FAILED, "%s is empty", path);
    return text->len > 0;
}

void file_succeed(struct job *job, struct slice text)
{
    value_set_text(job->value, text);
    job_succeed_static(job, FILE_REFRESH_MS);
}

void file_fetch(struct job *job)
{
    struct slice text;
    if (!job_read_file(job, job->source->subject, &text))
        return;
    if (job->source->endpoint)
        login_file_serve(job, text);
    else
        file_succeed(job, text);
}
