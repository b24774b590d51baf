#include "secrets/job.h"

#include "base/clock.h"
#include "secrets/scrub.h"

enum { STATIC_TTL_MS = 60 * 60 * 1000, STATIC_TTL_REFRESHES = 3, MIN_REFRESH_MS = 100 };

static void job_end(struct job *job, enum job_outcome outcome)
{
    job->outcome = outcome;
    job->cancel = NULL;
    task_schedule(job->loop, &job->task, job->on_end, job->owner);
}

void job_succeed(struct job *job)
{
    job_end(job, JOB_DONE);
}

static size_t list_texts(const struct secret_value *value, struct slice *texts, size_t room)
{
    size_t count = 0;
    if (!value)
        return 0;
    texts[count++] = value->text;
    for (const struct value_field *f = value->fields; f && count < room; f = f->next)
        texts[count++] = f->text;
    return count;
}

/* Messages quote only short error codes from a backend, but even one of those could be an echo. */
static void mask_known_secrets(struct job *job)
{
    enum { TEXTS_EACH = 8 };
    struct slice texts[(SECRET_MAX_INPUTS + 1) * TEXTS_EACH];
    size_t count = list_texts(job->previous, texts, TEXTS_EACH);
    for (size_t i = 0; i < job->source->input_count; i++)
        if (job->source->inputs[i]->kind != SECRET_LITERAL)
            count += list_texts(job->inputs[i], texts + count, TEXTS_EACH);
    const struct scrub_patterns *patterns = scrub_compile(&job->arena, texts, count);
    struct slice text = slice_of(job->problem.text);
    if (patterns && scrub_text(patterns, &job->arena, &text))
        memmove(job->problem.text, text.at, text.len);
    else
        problem_set(&job->problem, "out of memory");
}

void job_fail(struct job *job, enum job_outcome outcome, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job->problem.text, sizeof job->problem.text, format, arguments);
    va_end(arguments);
    mask_known_secrets(job);
    job_end(job, outcome);
}

void job_succeed_static(struct job *job, int64_t usual_refresh_ms)
{
    const struct secret_source *source = job->source;
    int64_t refresh_ms = source->refresh_ms, ttl_ms = source->ttl_ms;
    if (!refresh_ms)
        refresh_ms = ttl_ms ? LESSER(usual_refresh_ms, ttl_ms / 2) : usual_refresh_ms;
    if (!ttl_ms)
        ttl_ms = GREATER(STATIC_TTL_MS, STATIC_TTL_REFRESHES * refresh_ms);
    int64_t now_ms = clock_ms();
    job->value->refresh_ms = now_ms + refresh_ms;
    job->value->expires_ms = now_ms + ttl_ms;
    job->value->revoke_by_ms = SECRET_NEVER;
    job_succeed(job);
}

void job_succeed_lasting(struct job *job, int64_t lifetime_ms)
{
    /* Twice over, since a last renewal or a clock that runs ahead may stretch it. */
    job->value->revoke_by_ms = clock_ms() + 2 * GREATER(lifetime_ms, REVOKE_TIMEOUT_MS);
    if (job->source->ttl_ms)
        lifetime_ms = LESSER(lifetime_ms, job->source->ttl_ms);
    int64_t refresh_ms = lifetime_ms / 3 * 2;
    if (job->source->refresh_ms)
        refresh_ms = LESSER(refresh_ms, job->source->refresh_ms);
    job->value->refresh_ms = job->started_ms + GREATER(refresh_ms, MIN_REFRESH_MS);
    job->value->expires_ms = job->started_ms + lifetime_ms;
    if (job->value->expires_ms > clock_ms())
        job_succeed(job);
    else
        job_fail(job, JOB_FAILED, "it had expired when it came; check this machine's clock");
}

struct slice job_input(const struct job *job, size_t index)
{
    return job->inputs[index] ? without_final_newline(job->inputs[index]->text) : (struct slice){0};
}

struct slice job_keep(struct job *job, struct buf *buf)
{
    struct slice kept = arena_copy(&job->arena, buf_slice(buf));
    job->arena.failed |= buf->failed;
    buf_free(buf);
    return kept;
}

void job_free(struct job *job)
{
    if (!job)
        return;
    if (job->cancel)
        job->cancel(job);
    task_cancel(&job->task);
    for (size_t i = 0; i < SECRET_MAX_INPUTS; i++)
        value_release(job->inputs[i]);
    value_release(job->previous);
    value_release(job->value);
    arena_free(&job->arena);
    free(job);
}
