#include "api/templates/snapshot.h"

#include "api/templates/contents.h"

struct fork {
    struct snapshot_job *job;
    struct api_sandbox *sandbox;
    struct api_wait wait;
};

struct snapshot_job {
    struct link link;
    struct api *api;
    struct api_key *key;
    struct api_request *request; /* NULL once the caller has left. */
    struct api_sandbox *source;  /* Valid until `wait` is first called back. */
    struct api_wait wait;
    struct contents_hold contents;
    json_t *launch;

    struct template_reference reference; /* These two are for a snapshot. */
    char source_id[API_ID_BYTES + 1];

    int64_t timeout_ms; /* The rest is for a fork. */
    json_t *(*describe)(struct api_request *, const struct api_sandbox *);
    json_t *results;
    size_t fork_count;
    struct fork forks[];
};

static void free_job(struct snapshot_job *job)
{
    list_remove(&job->link);
    list_remove(&job->wait.link);
    for (size_t i = 0; i < job->fork_count; i++)
        list_remove(&job->forks[i].wait.link);
    contents_release(job->api, &job->contents);
    json_decref(job->launch);
    json_decref(job->results);
    free(job);
}

/* Takes `body`. */
static void finish(struct snapshot_job *job, unsigned status, json_t *body)
{
    if (job->request)
        api_reply_json(job->request, status, body);
    else
        json_decref(body);
    free_job(job);
}

static void fail(struct snapshot_job *job, unsigned status, const char *message)
{
    if (job->request)
        api_fail(job->request, status, "%s", message);
    free_job(job);
}

static void on_gone(void *job)
{
    ((struct snapshot_job *)job)->request = NULL;
}

/* NULL, having answered, if the key has too many. */
static struct snapshot_job *start_job(struct api_request *r, size_t fork_count,
                                      void (*on_captured)(void *, json_t *, const char *))
{
    static const struct api_request_events events = {.on_gone = on_gone};
    size_t running = 0;
    LIST_EACH (link, &r->api->catalog->snapshots)
        running += CONTAINER_OF(link, struct snapshot_job, link)->key == r->key;
    if (running >= SNAPSHOTS_AT_ONCE) {
        api_fail(r, 429, "this key is making %d snapshots or forks; try again", SNAPSHOTS_AT_ONCE);
        return NULL;
    }
    struct snapshot_job *job = must_calloc(1, sizeof *job + fork_count * sizeof *job->forks);
    *job = (struct snapshot_job){.api = r->api,
                                 .key = r->key,
                                 .request = r,
                                 .source = r->sandbox,
                                 .wait = {.done = on_captured, .owner = job},
                                 .fork_count = fork_count};
    list_append(&r->api->catalog->snapshots, &job->link);
    contents_hold_new(r->api, &job->contents);
    job->launch = contents_capture(r->sandbox, &job->contents, &job->wait);
    api_follow(r, &events, job);
    return job;
}

json_t *snapshot_describe(const char *name, const char *tag)
{
    json_t *id = json_sprintf("%s:%s", name, tag);
    return json_pack("{sO s[o]}", "snapshotID", id, "names", id);
}

static void on_stored(void *owner, UNUSED json_t *result, const char *failure)
{
    struct snapshot_job *job = owner;
    if (failure)
        fail(job, 503, failure);
    else
        finish(job, 201, snapshot_describe(job->reference.name, job->reference.tag));
}

static void add_to_catalog(void *owner, UNUSED json_t *result, const char *failure)
{
    struct snapshot_job *job = owner;
    const char *name = job->reference.name;
    json_auto_t *tags = json_pack("[s]", job->reference.tag);
    struct problem problem;
    /* Checked again, since others may have been added meanwhile. */
    unsigned status = failure ? 503 : catalog_check_room(job->api, job->key, name, tags, &problem);
    if (status) {
        contents_withdraw(job->api, job->launch);
        fail(job, status, failure ? failure : problem.text);
        return;
    }
    catalog_add_build(job->api, job->key, name,
                      json_pack("{ss sO sO ss}", "status", "ready", "tags", tags, "launch",
                                job->launch, "sandbox", job->source_id));
    job->wait.done = on_stored;
    if (catalog_save(job->api, catalog_find(job->api, job->key, name), &problem))
        catalog_await_stored(job->api, job->key, &job->wait);
    else
        fail(job, 500, problem.text);
}

static void on_published(void *owner, UNUSED json_t *result, const char *failure)
{
    struct snapshot_job *job = owner;
    job->wait.done = add_to_catalog;
    if (failure)
        fail(job, 503, failure);
    else
        catalog_refresh(job->api, job->key, true, &job->wait);
}

static void publish(void *owner, UNUSED json_t *result, const char *failure)
{
    struct snapshot_job *job = owner;
    job->wait.done = on_published;
    if (failure)
        fail(job, job->source->named ? 409 : 404, failure);
    else
        contents_publish(job->api, job->launch, &job->wait);
}

void snapshot_make(struct api_request *r, const struct template_reference *reference)
{
    struct snapshot_job *job = start_job(r, 0, publish);
    if (!job)
        return;
    job->reference = *reference;
    memcpy(job->source_id, r->sandbox->id, sizeof job->source_id);
}

/* Takes `result`. After the last one the job is gone. */
static void add_result(struct snapshot_job *job, json_t *result)
{
    json_array_append_new(job->results, must_have(result));
    if (json_array_size(job->results) == job->fork_count)
        finish(job, 201, json_incref(job->results));
}

static json_t *error_result(unsigned status, const char *message)
{
    json_t *text = json_string(message);
    return json_pack("{s{si so}}", "error", "code", status, "message",
                     text ? text : json_string("the sandbox could not start"));
}

static void on_forked(void *owner, UNUSED json_t *result, const char *failure)
{
    struct fork *fork = owner;
    struct snapshot_job *job = fork->job;
    add_result(
        job, failure ? error_result(fork->sandbox->refusal ? fork->sandbox->refusal : 500, failure)
             : job->request
                 ? json_pack("{so}", "sandbox", job->describe(job->request, fork->sandbox))
                 : json_null());
}

/* A fork has its source's network rules, so it can reach no more than that. */
static json_t *inherited_terms(const struct snapshot_job *job)
{
    json_t *terms = json_pack("{sI}", "timeout_ms", (json_int_t)job->timeout_ms);
    for (const char *const *name =
             NAMES("on_timeout", "auto_resume", "metadata", "env", "network", "internet");
         *name; name++)
        json_object_set_new(terms, *name,
                            json_deep_copy(json_object_get(job->source->record, *name)));
    return terms;
}

static void start_forks(void *owner, UNUSED json_t *result, const char *failure)
{
    struct snapshot_job *job = owner;
    if (failure) {
        fail(job, job->source->named ? 409 : 404, failure);
        return;
    }
    job->results = must_have(json_array());
    for (size_t i = 0, count = job->fork_count; i < count; i++) {
        struct problem problem;
        unsigned status = sandbox_check_room(job->api, job->key, &problem);
        if (status || (status = sandbox_check_room(job->api, NULL, &problem))) {
            add_result(job, error_result(status, problem.text));
            continue;
        }
        struct fork *fork = &job->forks[i];
        *fork = (struct fork){job,
                              contents_start(job->api, job->key,
                                             json_text(job->source->record, "template"),
                                             job->launch, inherited_terms(job)),
                              {.done = on_forked, .owner = fork}};
        sandbox_await(fork->sandbox, &fork->wait);
    }
}

void snapshot_fork(struct api_request *r, size_t count, int64_t timeout_ms,
                   json_t *(*describe)(struct api_request *, const struct api_sandbox *))
{
    struct snapshot_job *job = start_job(r, count, start_forks);
    if (!job)
        return;
    job->timeout_ms = timeout_ms;
    job->describe = describe;
}

void snapshots_abandon(struct api *api)
{
    LIST_EACH (link, &api->catalog->snapshots)
        free_job(CONTAINER_OF(link, struct snapshot_job, link));
}
