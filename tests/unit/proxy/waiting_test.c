/* A request whose decision is ANSWER_ASK. This file's tenant_decide replaces the library's. */
#include "unit.h"

#include "audit/write/sink.h"
#include "base/net.h"
#include "proxy/conn/pipeline.h"
#include "tenant/decision.h"
#include "upstream/upstream.h"

#include <unistd.h>

enum { ORIGIN_PORT = 8080, TURNS = 50 };

static struct {
    struct worker worker;
    struct identity_settings identity;
    struct audit_sink *sink;
    struct tenant *tenant;
    enum answer answer;
    int origin_listener, client;
} rig;

struct ruling tenant_decide(UNUSED struct tenant *tenant, const struct ruleset *ruleset,
                            const struct access *access, struct decision *decision)
{
    judge(ruleset, access->request, decision);
    if (rig.answer == ANSWER_DENY)
        *decision = (struct decision){.fault = FAULT_NOT_ALLOWED};
    return (struct ruling){rig.answer};
}

static void ignore_end(UNUSED void *owner, UNUSED struct tenant *ended, UNUSED const char *cause)
{
}

static void run_loop(void)
{
    for (int i = 0; i < TURNS; i++)
        event_base_loop(loop_base(rig.worker.loop), EVLOOP_NONBLOCK);
}

static bool origin_was_dialled(void)
{
    run_loop();
    AUTO_CLOSE int fd = net_accept(rig.origin_listener, NULL);
    return fd >= 0;
}

static void start_worker(struct worker *worker)
{
    struct problem problem;
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    policy_source_add(&source, SOURCE_ALLOW, "http://127.0.0.1:8080");
    worker->policy = must_have((void *)policy_compile(&source, &problem));
    rig.identity.policy = worker->policy;
    worker->identity.settings = &rig.identity;
    worker->loop = must_have(loop_new());
    rig.sink = must_have(audit_sink_open("/dev/null", (struct audit_observer){0}, &problem));
    worker->audit = must_have(audit_log_open(worker->loop, audit_sink_port(rig.sink)));
    worker->identity.tenants = must_have(tenants_new(ignore_end, NULL));
    worker->upstream = must_have(upstream_new(worker->loop));
    assert_true(upstream_configure(worker->upstream, worker->policy, &(struct upstream_files){0},
                                   &problem));
    worker->pipeline = must_have(pipeline_new(worker));
}

static int send_request_that_waits(UNUSED void **state)
{
    struct problem problem;
    struct slice request = SLICE("POST http://127.0.0.1:8080/ HTTP/1.1\r\n"
                                 "Host: 127.0.0.1:8080\r\nContent-Length: 2\r\n\r\nhi");
    int ends[2];
    memset(&rig, 0, sizeof rig);
    rig.answer = ANSWER_ASK;
    start_worker(&rig.worker);
    rig.tenant = must_have(
        tenants_obtain(rig.worker.identity.tenants,
                       &(struct tenant_terms){TENANT_ATTACHED, SLICE_INIT("s"), .ruleset = ""}));
    rig.origin_listener = net_listen(&(struct endpoint){address_from_v4(0x7f000001), ORIGIN_PORT},
                                     SOCK_STREAM, &problem);
    assert_true(rig.origin_listener >= 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    rig.client = ends[0];
    pipeline_accept(rig.worker.pipeline, ends[1],
                    &(struct listener_info){LISTENER_PROXY, rig.tenant}, &(struct endpoint){0});
    assert_int_equal(send(rig.client, request.at, request.len, 0), request.len);
    assert_false(origin_was_dialled());
    assert_int_equal(rig.tenant->streams, 1);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    close(rig.client);
    close(rig.origin_listener);
    pipeline_free(rig.worker.pipeline);
    run_loop();
    upstream_free(rig.worker.upstream);
    run_loop();
    stream_drop_closing();
    run_loop();
    assert_int_equal(rig.tenant->streams, 0);
    tenant_release(rig.tenant);
    tenants_free(rig.worker.identity.tenants);
    audit_log_close(rig.worker.audit);
    audit_sink_close(rig.sink);
    loop_free(rig.worker.loop);
    policy_release(rig.worker.policy);
    return 0;
}

static void answer_with(enum answer answer)
{
    rig.answer = answer;
    pipeline_rejudge(rig.worker.pipeline);
}

static void test_it_goes_to_the_origin_only_once_it_is_allowed(UNUSED void **state)
{
    answer_with(ANSWER_ASK);
    assert_false(origin_was_dialled());
    assert_int_equal(rig.tenant->streams, 1);
    answer_with(ANSWER_ALLOW);
    assert_true(origin_was_dialled());
}

static void test_it_gets_403_once_it_is_denied(UNUSED void **state)
{
    char status[sizeof "HTTP/1.1 403"] = {0};
    answer_with(ANSWER_DENY);
    assert_false(origin_was_dialled());
    assert_true(recv(rig.client, status, sizeof status - 1, 0) > 0);
    assert_string_equal(status, "HTTP/1.1 403");
}

static void test_it_is_not_sent_once_its_sandbox_has_ended(UNUSED void **state)
{
    tenants_end(rig.worker.identity.tenants, rig.tenant, "revoked");
    answer_with(ANSWER_ALLOW);
    assert_false(origin_was_dialled());
    assert_int_equal(rig.tenant->streams, 0);
}

#define WAITING_TEST(test) cmocka_unit_test_setup_teardown(test, send_request_that_waits, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WAITING_TEST(test_it_goes_to_the_origin_only_once_it_is_allowed),
        WAITING_TEST(test_it_gets_403_once_it_is_denied),
        WAITING_TEST(test_it_is_not_sent_once_its_sandbox_has_ended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
