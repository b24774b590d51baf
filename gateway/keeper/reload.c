/* A reload has three steps that can fail, and none of them changes what is in force: the files are
 * read and the policy compiled on a helper thread; the store fetches the new secrets; the worker
 * compiles the policy too. The worker moves to it only if that works, and then the keeper follows.
 * Until then the store answers for the secrets of both policies. */
#include "gateway/keeper/notify.h"
#include "gateway/keeper/state.h"

#include <signal.h>
#include <time.h>

enum { HELPER_WAIT_SECONDS = 2 };

static const char *audit_path(const struct keeper *keeper, const struct loaded_config *config)
{
    return keeper->run ? keeper->run_audit_path : keeper_audit_path(keeper, config->policy);
}

static bool audit_moves(const struct keeper *keeper)
{
    return !slice_equal(slice_of(audit_path(keeper, keeper->current)),
                        slice_of(audit_path(keeper, keeper->reload.next)));
}

static void finish(struct keeper *keeper, const char *failure)
{
    struct reload *reload = &keeper->reload;
    loaded_config_free(reload->next);
    reload->next = NULL;
    reload->stage = RELOAD_IDLE;
    keeper_record(keeper, "reload", failure ? "failed" : "applied", failure);
    if (failure && keeper->worker.control)
        worker_process_order(keeper, json_pack("{ss}", "type", "reload_failed"), -1);
    /* A run's standard error is its command's too, and `yett reload` prints the outcome. */
    if (!keeper->run && failure)
        say("the reload failed, and the old policy stays: %s", failure);
    if (!keeper->run && !failure)
        say("reloaded");
    if (!keeper->run && keeper->phase == KEEPER_SERVING)
        notify_ready();
    control_on_reload_ended(keeper, failure);
    if (reload->wanted)
        reload_request(keeper);
}

static void commit(struct keeper *keeper)
{
    struct loaded_config *next = keeper->reload.next;
    if (next->authority) {
        bool rotated =
            !slice_equal(authority_pem(next->authority), authority_pem(keeper->authority));
        authority_free(keeper->authority);
        keeper->authority = next->authority;
        next->authority = NULL;
        if (rotated)
            worker_process_announce_authority(keeper);
    }
    secret_store_commit(keeper->store);
    keeper->reload.next = keeper->current;
    keeper->current = next;
    audit_sink_configure(keeper->sink, &next->audit_key, next->policy->gateway.audit.sync_ms);
    telemetry_follow(keeper);
    control_apply_access(keeper);
    revoked_watch_follow(keeper);
    if (!keeper->run)
        fprintf(stderr, "%.*s", SLICE_ARG(next->policy->warnings));
    finish(keeper, NULL);
}

void reload_on_worker_answer(struct keeper *keeper, const char *rejection)
{
    if (keeper->reload.stage != RELOAD_CONFIGURING)
        return;
    if (!rejection) {
        commit(keeper);
        return;
    }
    struct problem problem;
    if (audit_moves(keeper) &&
        !audit_sink_reopen(keeper->sink, audit_path(keeper, keeper->current), &problem))
        say("the audit stays in its new file: %s", problem.text);
    secret_store_abandon(keeper->store);
    finish(keeper, rejection);
}

static bool still_serving(const struct keeper *keeper, struct problem *problem)
{
    return keeper->phase == KEEPER_SERVING || problem_set(problem, "the gateway is stopping");
}

/* Only the worker can check a client's key, so a run that has none yet starts it for that. */
static bool has_checker(struct keeper *keeper, struct problem *problem)
{
    if (keeper->worker.state != WORKER_NOT_STARTED ||
        !keeper->reload.next->policy->gateway.upstream.client_certificate_count ||
        worker_process_start(keeper, problem))
        return true;
    keeper_fail(keeper, GATEWAY_FAILED, problem);
    return false;
}

static void on_secrets(void *owner, const struct problem *failure)
{
    struct keeper *keeper = owner;
    struct reload *reload = &keeper->reload;
    if (failure) {
        finish(keeper, failure->text);
    } else if (!still_serving(keeper, &reload->problem) ||
               (audit_moves(keeper) &&
                !audit_sink_reopen(keeper->sink, audit_path(keeper, reload->next),
                                   &reload->problem))) {
        secret_store_abandon(keeper->store);
        finish(keeper, reload->problem.text);
    } else if (!has_checker(keeper, &reload->problem)) {
        finish(keeper, reload->problem.text);
    } else if (keeper->worker.state == WORKER_NOT_STARTED) {
        commit(keeper);
    } else {
        reload->stage = RELOAD_CONFIGURING;
        worker_process_configure(keeper, reload->next);
    }
}

static bool needs_no_restart(const struct keeper *keeper, struct problem *problem)
{
    const struct gateway_spec *from = &keeper->current->policy->gateway;
    const struct gateway_spec *to = &keeper->reload.next->policy->gateway;
    if (from->workers != to->workers)
        return problem_set(problem, "`gateway.workers` has changed, which needs a restart; put it "
                                    "back to reload the rest");
    return keeper->run || listeners_unchanged(from, to, problem);
}

static void on_files_read(void *owner)
{
    struct keeper *keeper = owner;
    struct reload *reload = &keeper->reload;
    pthread_join(reload->helper, NULL);
    if (!reload->next || !still_serving(keeper, &reload->problem) ||
        !needs_no_restart(keeper, &reload->problem)) {
        finish(keeper, reload->problem.text);
        return;
    }
    reload->stage = RELOAD_FETCHING;
    secret_store_prepare(keeper->store, reload->next->policy, on_secrets, keeper);
}

static void *read_files(void *owner)
{
    struct keeper *keeper = owner;
    struct reload *reload = &keeper->reload;
    const struct policy *policy = policy_source_reread(keeper->source, &reload->problem)
                                      ? policy_compile(keeper->source, &reload->problem)
                                      : NULL;
    if (policy)
        reload->next = loaded_config_read(keeper->source, policy,
                                          keeper->run ? LOAD_FOR_RUN_RELOAD : LOAD_FOR_SERVE_RELOAD,
                                          &reload->problem);
    if (!loop_post(keeper->loop, on_files_read, keeper))
        must_have(NULL);
    return NULL;
}

static bool start_helper(struct keeper *keeper)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&keeper->reload.helper, NULL, read_files, keeper);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !error ||
           problem_set(&keeper->reload.problem, "cannot start a thread: %s", strerror(error));
}

void reload_request(struct keeper *keeper)
{
    struct reload *reload = &keeper->reload;
    reload->wanted = keeper->phase == KEEPER_STARTING || reload->stage != RELOAD_IDLE;
    if (reload->wanted)
        return;
    control_on_reload_begun(keeper);
    if (!still_serving(keeper, &reload->problem)) {
        finish(keeper, reload->problem.text);
        return;
    }
    if (!keeper->run)
        notify_reloading();
    /* First and regardless, so that rotating the log does not depend on the policy being sound. */
    struct problem problem;
    if (!keeper->run &&
        !audit_sink_reopen(keeper->sink, audit_path(keeper, keeper->current), &problem))
        say("the audit stays in its old file: %s", problem.text);
    reload->stage = RELOAD_READING;
    if (!start_helper(keeper))
        finish(keeper, reload->problem.text);
}

bool reload_cancel(struct keeper *keeper)
{
    struct reload *reload = &keeper->reload;
    struct timespec limit = {time(NULL) + HELPER_WAIT_SECONDS};
    if (reload->stage == RELOAD_READING && pthread_timedjoin_np(reload->helper, NULL, &limit) != 0)
        return false;
    loaded_config_free(reload->next);
    *reload = (struct reload){0};
    return true;
}
