/* A whole connection through the pipeline. The input is what the client sends, then SEPARATOR, then
 * what the origin answers; its first byte sets the size of the client's writes. The origin is a
 * listener of this process, on loopback. */
#include "audit/write/sink.h"
#include "base/net.h"
#include "ca/leaf_cache.h"
#include "gateway/worker/settings.h"
#include "proxy/conn/pipeline.h"
#include "tenant/tenant.h"

#include <signal.h>
#include <unistd.h>

#define SEPARATOR SLICE("\n====\n")

enum { ORIGIN_PORT = 8080, MAX_WRITES = 64, MAX_ORIGINS = 16, SETTLING_TURNS = 6 };

static const char policy_text[] =
    "version: 1\n"
    "allow:\n"
    "  - http://a.test:8080/open/**\n"
    "  - {url: 'http://a.test:8080/v1/**', meter: openai, models: [m*]}\n"
    "  - {url: 'http://a.test:8080/repo', git: {push: [refs/heads/agent/**]}}\n"
    "  - {url: 'http://a.test:8080/mcp', mcp: {tools: [read]}, block: [forbidden]}\n"
    "  - tcp://raw.test:8080\n"
    "  - tls://pinned.test:8080\n"
    "deny: ['http://a.test:8080/open/private/**']\n"
    "routes: [{from: 'http://llm.internal/**', to: 'http://a.test:8080/v1/**'}]\n"
    "gateway:\n"
    "  upstream:\n"
    "    addresses: [127.0.0.1]\n"
    "    resolvers: ['127.0.0.1:53']\n"
    "    hosts: {a.test: 127.0.0.1, raw.test: 127.0.0.1, pinned.test: 127.0.0.1}\n";

static struct worker worker;
static struct worker_settings settings;
static struct authority *authority;
static struct channel *keeper_end;
static struct audit_sink *sink;
static struct tenant *tenant;
static int origin_listener;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void as_keeper(void *owner UNUSED, struct message *message)
{
    INVARIANT(message && leaf_serve(authority, keeper_end, message));
}

static void as_worker(void *owner UNUSED, struct message *message)
{
    INVARIANT(message && leaf_cache_receive(worker.leaves, message));
}

static void ignore_end(void *owner UNUSED, struct tenant *ended UNUSED, const char *cause UNUSED)
{
}

static void set_up(void)
{
    struct problem problem;
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    struct endpoint origin = {address_from_v4(0x7f000001), ORIGIN_PORT};
    int ends[2];
    signal(SIGPIPE, SIG_IGN);
    policy_source_set_text(&source, "fuzz", slice_of(policy_text));
    worker.policy = settings.policy = must_have((void *)policy_compile(&source, &problem));
    settings.identity.policy = settings.policy;
    worker.identity.settings = &settings.identity;
    worker.loop = must_have(loop_new());
    sink = must_have(audit_sink_open("/dev/null", (struct audit_observer){0}, &problem));
    worker.audit = must_have(audit_log_open(worker.loop, audit_sink_port(sink)));
    authority = must_have(authority_generate(&problem));
    INVARIANT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    keeper_end = must_have(channel_open(worker.loop, ends[0], as_keeper, NULL));
    worker.keeper = must_have(channel_open(worker.loop, ends[1], as_worker, NULL));
    worker.leaves = must_have(leaf_cache_new(worker.keeper));
    worker.identity.tenants = must_have(tenants_new(ignore_end, NULL));
    tenant = must_have(
        tenants_obtain(worker.identity.tenants,
                       &(struct tenant_terms){TENANT_DEFAULT, SLICE_INIT("fuzz"), .ruleset = ""}));
    origin_listener = net_listen(&origin, SOCK_STREAM, &problem);
    INVARIANT(origin_listener >= 0);
}

struct scene {
    int client, origins[MAX_ORIGINS];
    size_t origin_count;
    struct slice answer;
    bool path_may_be_data;
};

static void take_turn(struct scene *scene)
{
    static char seen[64 * KIB];
    event_base_loop(loop_base(worker.loop), EVLOOP_NONBLOCK);
    while (recv(scene->client, seen, sizeof seen, 0) > 0)
        continue;
    int fd = scene->origin_count < MAX_ORIGINS ? net_accept(origin_listener, NULL) : -1;
    if (fd >= 0)
        scene->origins[scene->origin_count++] = fd;
    for (size_t i = 0; i < scene->origin_count; i++) {
        ssize_t n = recv(scene->origins[i], seen, sizeof seen, 0);
        if (n <= 0)
            continue;
        /* No origin is ever asked for the denied path. */
        struct slice start = slice_first((struct slice){seen, (size_t)n}, 32);
        INVARIANT(scene->path_may_be_data || !slice_starts(start, SLICE("GET /open/private/")));
        send(scene->origins[i], scene->answer.at, scene->answer.len, MSG_NOSIGNAL);
    }
}

static void end_scene(struct scene *scene)
{
    pipeline_free(worker.pipeline);
    event_base_loop(loop_base(worker.loop), EVLOOP_NONBLOCK);
    upstream_free(worker.upstream);
    event_base_loop(loop_base(worker.loop), EVLOOP_NONBLOCK);
    stream_drop_closing();
    event_base_loop(loop_base(worker.loop), EVLOOP_NONBLOCK);
    close(scene->client);
    for (size_t i = 0; i < scene->origin_count; i++) {
        /* A reset, so that no port is left waiting. */
        setsockopt(scene->origins[i], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
        close(scene->origins[i]);
    }
    for (int fd; (fd = net_accept(origin_listener, NULL)) >= 0;)
        close(fd);
    INVARIANT(!tenant->connections && !tenant->streams && !tenant->held_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    struct problem problem;
    uint8_t stride;
    int ends[2];
    if (!slice_take_u8(&input, &stride))
        return 0;
    if (!worker.loop)
        set_up();
    struct slice sent = slice_first(input, slice_find(input, SEPARATOR));
    size_t piece = GREATER((size_t)stride + 1, sent.len / MAX_WRITES);
    worker.upstream = must_have(upstream_new(worker.loop));
    INVARIANT(upstream_configure(worker.upstream, worker.policy, &settings.upstream, &problem));
    worker.pipeline = must_have(pipeline_new(&worker));
    INVARIANT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    pipeline_accept(worker.pipeline, ends[1], &(struct listener_info){LISTENER_PROXY, tenant},
                    &(struct endpoint){0});

    /* A body or a tunnel may hold any text, and one read at the origin may begin with it. */
    struct scene scene = {.client = ends[0],
                          .answer = slice_after(input, sent.len + SEPARATOR.len)};
    scene.path_may_be_data = slice_find(sent, SLICE("GET /open/private/")) < sent.len;
    for (; sent.len; sent = slice_after(sent, piece)) {
        send(scene.client, sent.at, LESSER(piece, sent.len), MSG_NOSIGNAL);
        take_turn(&scene);
    }
    for (int i = 0; i < SETTLING_TURNS; i++) {
        if (i == SETTLING_TURNS / 2 && stride % 2)
            shutdown(scene.client, SHUT_WR);
        take_turn(&scene);
    }
    end_scene(&scene);
    return 0;
}
