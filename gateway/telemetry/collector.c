#include "gateway/telemetry/collector.h"

#include "base/encoding.h"
#include "gateway/telemetry/otlp.h"
#include "policy/policy.h"
#include "secrets/store.h"
#include "version.h"

#define EXPORTER "OTEL_EXPORTER_OTLP_"

enum { LONGEST_TIMEOUT_MS = 10 * 60 * 1000 };

/* An empty one counts as unset, as OpenTelemetry's specification has it. */
static struct slice variable(const char *name)
{
    return slice_trim(slice_of(getenv(name)));
}

/* The variable for traces wins over the general one. */
static struct slice exporter_variable(const char *suffix)
{
    char name[64];
    snprintf(name, sizeof name, EXPORTER "TRACES_%s", suffix);
    if (!variable(name).len)
        snprintf(name, sizeof name, EXPORTER "%s", suffix);
    return variable(name);
}

static struct slice keep(struct collector *collector, struct slice text)
{
    struct slice copy = arena_copy(&collector->arena, text);
    if (text.len && !copy.at)
        must_have(NULL);
    return copy;
}

static struct slice traces_url(struct collector *collector, struct slice base)
{
    AUTO_BUF struct buf url = {0};
    struct slice path = slice_first(base, slice_find_byte(base, '?'));
    buf_add(&url, slice_first(path, path.len - slice_ends(path, SLICE("/"))));
    if (!slice_ends(buf_slice(&url), SLICE("/v1/traces")))
        buf_add_text(&url, "/v1/traces");
    buf_add(&url, slice_after(base, path.len));
    return keep(collector, buf_slice(&url));
}

static struct slice environment_url(struct collector *collector)
{
    struct slice exact = variable(EXPORTER "TRACES_ENDPOINT"), base = variable(EXPORTER "ENDPOINT");
    return exact.len || !base.len ? keep(collector, exact) : traces_url(collector, base);
}

static bool environment_forbids(void)
{
    struct slice exporters = variable("OTEL_TRACES_EXPORTER");
    return slice_equal_nocase(variable("OTEL_SDK_DISABLED"), SLICE("true")) ||
           (exporters.len && slice_find(exporters, SLICE("otlp")) == exporters.len);
}

/* The first of a name wins. */
static bool add_field(struct collector *collector, struct slice name, struct slice value,
                      struct problem *problem)
{
    if (!field_name_valid(name) || !field_value_valid(value))
        return problem_set(problem, "a header has a character that HTTP does not allow");
    for (size_t i = 0; i < collector->field_count; i++)
        if (slice_equal_nocase(collector->fields[i].name, name))
            return true;
    if (collector->field_count == COLLECTOR_FIELDS)
        return problem_set(problem, "there are over %d headers", COLLECTOR_FIELDS);
    collector->fields[collector->field_count++] =
        (struct field){keep(collector, name), keep(collector, value), true};
    return true;
}

/* Takes one item off "name=value,name=value". Values are percent-encoded. */
static bool take_pair(struct slice *list, struct slice *name, struct buf *value)
{
    struct slice item = slice_take_item(list, ',');
    if (!slice_take_until(&item, '=', name))
        return false;
    *name = slice_trim(*name);
    buf_truncate(value, 0);
    percent_decode(value, slice_trim(item));
    return name->len > 0;
}

static bool read_exporter_variables(struct collector *collector, struct problem *problem)
{
    struct slice protocol = exporter_variable("PROTOCOL"), timeout = exporter_variable("TIMEOUT");
    struct slice compression = exporter_variable("COMPRESSION"), name;
    uint64_t timeout_ms = COLLECTOR_TIMEOUT_MS;
    /* A collector takes either encoding at the same URL. */
    if (protocol.len && !slice_starts(protocol, SLICE("http/")))
        return problem_set(problem, EXPORTER "PROTOCOL must be http/protobuf; collectors usually "
                                             "take that on port 4318");
    if (timeout.len && !slice_to_u64(timeout, &timeout_ms))
        return problem_set(problem, EXPORTER "TIMEOUT must be a number of milliseconds");
    collector->timeout_ms =
        timeout_ms && timeout_ms < LONGEST_TIMEOUT_MS ? (int64_t)timeout_ms : LONGEST_TIMEOUT_MS;
    collector->gzip = slice_equal(compression, SLICE("gzip"));
    if (compression.len && !collector->gzip && !slice_equal(compression, SLICE("none")))
        return problem_set(problem, EXPORTER "COMPRESSION must be gzip or none");
    if (exporter_variable("CLIENT_KEY").len || exporter_variable("CLIENT_CERTIFICATE").len)
        return problem_set(problem, EXPORTER "CLIENT_KEY and _CLIENT_CERTIFICATE are not read; "
                                             "use `gateway.upstream.client_certificates`");
    struct slice ca_file = exporter_variable("CERTIFICATE");
    collector->ca_file = ca_file.len ? ca_file.at : NULL;
    if (collector->gzip && !add_field(collector, SLICE("Content-Encoding"), SLICE("gzip"), problem))
        return false;
    AUTO_BUF struct buf value = {.sensitive = true};
    for (struct slice list = exporter_variable("HEADERS"); list.len;) {
        if (!take_pair(&list, &name, &value))
            return problem_set(problem, EXPORTER "HEADERS must be like name=value,name=value");
        if (!add_field(collector, name, buf_slice(&value), problem))
            return false;
    }
    return true;
}

/* Protobuf's readers refuse a whole message for one text that is not UTF-8. */
static void add_resource(struct collector *collector, struct slice key, struct slice value)
{
    AUTO_BUF struct buf safe_key = {0}, safe_value = {0};
    terminal_escape(&safe_key, key);
    terminal_escape(&safe_value, value);
    otlp_add_resource_text(&collector->resource, buf_slice(&safe_key), buf_slice(&safe_value));
}

static void describe_resource(struct collector *collector, bool use_environment)
{
    AUTO_BUF struct buf value = {0};
    struct slice service = use_environment ? variable("OTEL_SERVICE_NAME") : SLICE(""), name;
    struct slice list = use_environment ? variable("OTEL_RESOURCE_ATTRIBUTES") : SLICE("");
    bool has_version = false;
    while (list.len) {
        if (!take_pair(&list, &name, &value))
            continue;
        has_version |= slice_equal(name, SLICE("service.version"));
        if (!slice_equal(name, SLICE("service.name")))
            add_resource(collector, name, buf_slice(&value));
        else if (!service.len)
            service = keep(collector, buf_slice(&value));
    }
    add_resource(collector, SLICE("service.name"), service.len ? service : SLICE("yett"));
    if (!has_version)
        add_resource(collector, SLICE("service.version"), SLICE(YETT_VERSION));
}

static bool fill(struct collector *collector, struct secret_store *store, bool use_environment,
                 struct problem *problem)
{
    const struct gateway_spec *gateway = &collector->policy->gateway;
    const struct telemetry_spec *spec = &gateway->telemetry;
    struct slice from_environment = use_environment ? environment_url(collector) : SLICE("");
    collector->url = spec->otlp ? traces_url(collector, slice_of(spec->otlp)) : from_environment;
    struct url url;
    if (!url_parse(collector->url, &url) || url.scheme > SCHEME_HTTPS)
        return problem_set(problem,
                           EXPORTER "ENDPOINT must be like http://HOST:4318, with no login");
    if (gateway->upstream.proxy)
        collector->parent_password =
            keep(collector, secret_store_read(store, gateway->upstream.proxy->password));
    describe_resource(collector, use_environment);

    if (!add_field(collector, SLICE("Content-Type"), SLICE("application/x-protobuf"), problem))
        return false;
    for (size_t i = 0; i < spec->header_count; i++)
        if (!add_field(collector, spec->headers[i].name,
                       secret_store_read(store, spec->headers[i].value), problem))
            return false;
    /* The variables' headers may be the key of another collector than the policy's. */
    bool same = !from_environment.len || slice_equal(from_environment, collector->url);
    return (!use_environment || !same || read_exporter_variables(collector, problem)) &&
           add_field(collector, SLICE("User-Agent"), SLICE("yett/" YETT_VERSION), problem);
}

bool collector_choose(const struct policy *policy, struct secret_store *store, bool use_environment,
                      struct collector **chosen, struct problem *problem)
{
    *chosen = NULL;
    use_environment = use_environment && !environment_forbids();
    if (!policy->gateway.telemetry.otlp && !(use_environment && exporter_variable("ENDPOINT").len))
        return true;
    struct collector *collector = must_calloc(1, sizeof *collector);
    collector->arena.sensitive = true;
    collector->policy = policy_hold(policy);
    collector->timeout_ms = COLLECTOR_TIMEOUT_MS;
    if (fill(collector, store, use_environment, problem))
        *chosen = collector;
    else
        collector_free(collector);
    return *chosen != NULL;
}

void collector_free(struct collector *collector)
{
    if (!collector)
        return;
    policy_release(collector->policy);
    arena_free(&collector->arena);
    buf_free(&collector->resource);
    free(collector);
}
