/* The keeper's life. Every way out, a failure included, takes the same steps: the worker ends, so
 * traffic stops; supervisors are told; leases are revoked; the audit is flushed. */
#include "audit/write/runs.h"
#include "gateway/keeper/notify.h"
#include "gateway/keeper/state.h"

#include <signal.h>
#include <unistd.h>

enum { DETACHING_MS = 2000, CLOSING_MS = 25 * 1000 };

void keeper_record(struct keeper *keeper, const char *type, const char *event, const char *reason)
{
    if (!keeper->log)
        return;
    audit_begin(keeper->log, type, keeper->run ? keeper->run->id : "");
    audit_string(keeper->log, "event", event);
    if (reason)
        audit_string(keeper->log, "reason", reason);
    audit_end(keeper->log);
    audit_log_flush(keeper->log);
}

void keeper_write_trusted(const struct keeper *keeper, const struct loaded_config *config,
                          struct buf *pem)
{
    buf_add(pem, authority_pem(config->authority ? config->authority : keeper->authority));
    buf_add(pem, buf_slice(&config->also_trusted));
    if (keeper->run)
        buf_add(pem, keeper->run->also_trusted);
}

static void on_store_closed(void *owner, const struct problem *failure)
{
    struct keeper *keeper = owner;
    if (failure)
        say("%s", failure->text);
    loop_stop(keeper->loop);
}

static void begin_closing(struct keeper *keeper)
{
    keeper->phase = KEEPER_CLOSING;
    timer_start(&keeper->deadline, keeper->store ? CLOSING_MS : 0);
    if (keeper->store)
        secret_store_close(keeper->store, on_store_closed, keeper);
}

static void on_deadline(void *owner)
{
    struct keeper *keeper = owner;
    if (keeper->phase == KEEPER_DETACHING) {
        begin_closing(keeper);
        return;
    }
    if (keeper->store)
        say("a secret backend did not answer in time; its leases last until they expire");
    loop_stop(keeper->loop);
}

void keeper_on_client_gone(struct keeper *keeper)
{
    if (keeper->phase == KEEPER_DETACHING && !control_has_supervisors(keeper))
        begin_closing(keeper);
}

static void add_supervisor(struct keeper *keeper)
{
    if (keeper->supervisor_fd >= 0)
        control_add_client(keeper, keeper->supervisor_fd, false);
    keeper->supervisor_fd = -1;
}

void keeper_on_worker_gone(struct keeper *keeper)
{
    keeper->phase = KEEPER_DETACHING;
    timer_start(&keeper->deadline, DETACHING_MS);
    control_stop_listening(keeper);
    add_supervisor(keeper);
    control_reject_all(keeper, keeper->status ? keeper->failure.text : "the gateway has stopped");
    keeper_on_client_gone(keeper);
}

void keeper_fail(struct keeper *keeper, int status, const struct problem *problem)
{
    if (keeper->phase >= KEEPER_DETACHING)
        return;
    keeper->status = status;
    keeper->failure = *problem;
    /* A supervisor that still listens prints the failure, and what became of the sandbox. */
    if (!keeper->run || keeper->phase == KEEPER_DRAINING)
        say("%s%s", problem->text, keeper->phase == KEEPER_STARTING ? "" : "; traffic has stopped");
    keeper_record(keeper, "lifecycle", "gateway_failed", problem->text);
    worker_process_kill(keeper);
}

void keeper_stop(struct keeper *keeper, int64_t grace_ms)
{
    if (keeper->phase >= KEEPER_DETACHING)
        return;
    if (keeper->sink)
        audit_sink_expect_close(keeper->sink);
    if (keeper->phase != KEEPER_DRAINING && !keeper->run) {
        notify_stopping();
        keeper_record(keeper, "lifecycle", "gateway_stopping", NULL);
    }
    keeper->phase = KEEPER_DRAINING;
    control_stop_listening(keeper);
    worker_process_drain(keeper, grace_ms);
}

static void begin_serving(struct keeper *keeper)
{
    keeper->phase = KEEPER_SERVING;
    struct problem problem;
    if (keeper->run) {
        /* Without a file there is nothing to read again. A second run with this id keeps going. */
        if (keeper->source->path && !control_listen(keeper, &problem))
            say("`yett reload %s` will not reach this run: %s", keeper->run->id, problem.text);
        add_supervisor(keeper);
    } else {
        revoked_watch_follow(keeper);
        keeper_record(keeper, "lifecycle", "gateway_started", NULL);
        notify_ready();
    }
    if (keeper->reload.wanted)
        reload_request(keeper);
}

void keeper_on_worker_ready(struct keeper *keeper)
{
    if (keeper->phase == KEEPER_STARTING)
        begin_serving(keeper);
}

static void on_first_secrets(void *owner, const struct problem *failure)
{
    struct keeper *keeper = owner;
    if (keeper->phase != KEEPER_STARTING)
        return;
    if (failure) {
        keeper_fail(keeper, GATEWAY_BAD_INPUT, failure);
        return;
    }
    secret_store_commit(keeper->store);
    telemetry_follow(keeper);
    /* A run's worker waits for traffic, unless it has keys to check before the command starts. */
    if (keeper->run && !keeper->current->policy->gateway.upstream.client_certificate_count) {
        begin_serving(keeper);
        return;
    }
    struct problem problem;
    if ((!keeper->run &&
         (!control_listen(keeper, &problem) || !listeners_open(keeper, &problem))) ||
        !worker_process_start(keeper, &problem))
        keeper_fail(keeper, GATEWAY_FAILED, &problem);
}

static void on_signal(evutil_socket_t number, UNUSED short what, void *owner)
{
    struct keeper *keeper = owner;
    if (keeper->phase >= KEEPER_DETACHING)
        return;
    if (number == SIGHUP)
        reload_request(keeper);
    else if (keeper->phase == KEEPER_DRAINING)
        keeper_stop(keeper, 0);
    else
        keeper_stop(keeper, keeper->current->policy->gateway.timeouts.drain_ms);
}

static bool catch_signals(struct keeper *keeper, struct problem *problem)
{
    static const int caught[KEEPER_SIGNALS] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < KEEPER_SIGNALS; i++) {
        struct event *event = &keeper->signals[i];
        evsignal_assign(event, loop_base(keeper->loop), caught[i], on_signal, keeper);
        if (event_add(event, NULL) != 0)
            return problem_errno(problem, "cannot catch signals");
    }
    return true;
}

static void prune_records(void *keeper)
{
    audit_runs_prune(((struct keeper *)keeper)->run_audit_path);
}

static char *create_run_record(struct keeper *keeper, struct problem *problem)
{
    char *path = audit_run_create(keeper->run->id, problem);
    /* After the answer to `attach`, which the launch is waiting for. */
    timer_init(&keeper->prune, keeper->loop, prune_records, keeper);
    if (path)
        timer_start(&keeper->prune, 1);
    return path;
}

static bool open_audit(struct keeper *keeper, const struct policy *policy, struct problem *problem)
{
    const char *path = keeper_audit_path(keeper, policy);
    struct audit_observer observer = {0};
    if (keeper->run) {
        path = keeper->run->audit ? keeper->run->audit : path;
        path = keeper->run_audit_path =
            path ? must_have(strdup(path)) : create_run_record(keeper, problem);
        if (!path)
            return false;
        keeper->monitor = audit_monitor_new(keeper->run->verbose);
        for (size_t i = 0; i < keeper->run->policy->telemetry_count; i++)
            audit_monitor_omit(keeper->monitor, keeper->run->policy->telemetry[i]);
        keeper->sandbox_digest = keeper->run->policy->sandbox_digest;
        observer = audit_monitor_observer(keeper->monitor);
    }
    keeper->sink = audit_sink_open(path, observer, problem);
    if (!keeper->sink)
        return false;
    audit_sink_configure(keeper->sink, &keeper->current->audit_key, policy->gateway.audit.sync_ms);
    if (keeper->run)
        audit_sink_set_run(keeper->sink, keeper->run->id);
    keeper->log = must_have(audit_log_open(keeper->loop, audit_sink_port(keeper->sink)));
    return true;
}

void keeper_open(struct keeper *keeper, const struct policy *policy)
{
    struct problem problem;
    keeper->loop = must_have(loop_new());
    keeper->endpoints = must_have(json_array());
    timer_init(&keeper->deadline, keeper->loop, on_deadline, keeper);
    if (!catch_signals(keeper, &problem)) {
        policy_release(policy);
        keeper_fail(keeper, GATEWAY_FAILED, &problem);
        return;
    }
    keeper->current = loaded_config_read(keeper->source, policy,
                                         keeper->run ? LOAD_FOR_RUN : LOAD_FOR_SERVE, &problem);
    if (!keeper->current || !open_audit(keeper, policy, &problem)) {
        keeper_fail(keeper, GATEWAY_BAD_INPUT, &problem);
        return;
    }
    keeper->authority = keeper->current->authority;
    keeper->current->authority = NULL;
    keeper->authority_generated = keeper->run && !policy->gateway.ca.cert;
    keeper->store = must_have(secret_store_new(keeper->loop, keeper->log));
    secret_store_prepare(keeper->store, policy, on_first_secrets, keeper);
}

static void close_audit(struct keeper *keeper)
{
    audit_log_close(keeper->log);
    if (!audit_sink_close(keeper->sink) && !keeper->status)
        keeper->status = GATEWAY_FAILED;
    telemetry_stop(keeper);
    if (keeper->sink && keeper->run && !keeper->run->quiet)
        audit_monitor_summarize(keeper->monitor, keeper->run_audit_path);
    audit_monitor_free(keeper->monitor);
    timer_stop(&keeper->prune);
    free(keeper->run_audit_path);
}

int keeper_close(struct keeper *keeper)
{
    revoked_watch_stop(keeper);
    secret_store_free(keeper->store);
    close_audit(keeper);
    control_close_all(keeper);
    if (!reload_cancel(keeper))
        _exit(keeper->status);

    /* Deleting the events brings back the default actions, and the exit status is settled. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (size_t i = 0; i < KEEPER_SIGNALS; i++)
        if (event_initialized(&keeper->signals[i]))
            event_del(&keeper->signals[i]);
    timer_stop(&keeper->deadline);
    loop_free(keeper->loop);
    json_decref(keeper->endpoints);
    authority_free(keeper->authority);
    loaded_config_free(keeper->current);
    return keeper->status;
}
