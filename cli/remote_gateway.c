#include "cli/remote_gateway.h"

#include "base/file.h"
#include "upstream/client.h"

#include <sys/prctl.h>

struct inquiry {
    struct loop *loop;
    json_t *page;
    struct problem *problem;
};

bool remote_gateway_named(const char *choice)
{
    return choice && strstr(choice, "://");
}

static bool check_url(const char *text, struct problem *problem)
{
    struct url url;
    struct address address;
    if (!url_parse(slice_of(text), &url) || url.path.len != 1 || url.query.len)
        return problem_set(problem, "--gateway must be a socket's path or https://HOST:PORT; the "
                                    "token goes in $" TOKEN_VARIABLE);
    if (url.scheme == SCHEME_HTTP &&
        !(address_parse(host_slice(&url.host), &address) && address_is_loopback(&address)))
        return problem_set(problem, "--gateway must use https://, or the token would cross the "
                                    "network in the clear");
    return true;
}

static json_t *describe_upstream(const char *url, const char *ca_file,
                                 const struct upstream_spec *local)
{
    char text[ADDRESS_TEXT_BYTES];
    json_t *files = json_array(), *resolvers = json_array(), *hosts = json_object();
    json_t *parent = json_pack("{ss}", "url", url);
    if (getenv(TOKEN_VARIABLE))
        json_object_update_new(
            parent, json_pack("{ss s{ss}}", "user", "yett", "password", "env", TOKEN_VARIABLE));
    if (ca_file)
        json_array_append_new(files, json_string(ca_file));
    for (size_t i = 0; i < local->ca_file_count; i++)
        json_array_append_new(files, json_string(local->ca_files[i]));
    for (size_t i = 0; i < local->resolver_count; i++)
        json_array_append_new(resolvers, json_string(endpoint_format(&local->resolvers[i], text)));
    for (size_t i = 0; i < local->host_count; i++) {
        const struct static_host *host = &local->hosts[i];
        json_t *addresses = json_array();
        for (size_t k = 0; k < host->address_count; k++)
            json_array_append_new(addresses,
                                  json_string(address_format(&host->addresses[k], text)));
        json_object_set_new(hosts, host->name.text, addresses);
    }
    return json_pack("{so so so so}", "proxy", parent, "ca_files", files, "resolvers", resolvers,
                     "hosts", hosts);
}

/* JSON is YAML, and leaves no room for the remote gateway's text to become anything but a rule. */
static bool compile(struct remote_gateway *remote, json_t *upstream, json_t *hosts,
                    struct problem *problem)
{
    json_t *document =
        json_pack("{si sO? s{sO}}", "version", 1, "allow", hosts, "gateway", "upstream", upstream);
    AUTO_FREE char *text = must_have(json_dumps(document, JSON_INDENT(1)));
    json_decref(document);
    policy_release(remote->policy);
    policy_source_set_text(&remote->source, "--gateway", slice_of(text));
    remote->source.forwards = true;
    remote->policy = policy_compile(&remote->source, problem);
    return remote->policy != NULL;
}

static void take_page(void *owner, const struct client_response *response)
{
    struct inquiry *inquiry = owner;
    loop_stop(inquiry->loop);
    if (response->fault == FAULT_PARENT || response->status == 407)
        problem_set(inquiry->problem,
                    "%s; check the URL, --gateway-ca, and that $" TOKEN_VARIABLE
                    " holds a valid token from `yett token mint`",
                    response->fault ? response->reason : "it does not know this sandbox");
    else if (response->fault != FAULT_NONE)
        problem_set(inquiry->problem, "%s", response->reason);
    else if (response->status != 200 ||
             !(inquiry->page = json_loadb(response->body.at, response->body.len, 0, NULL)))
        problem_set(inquiry->problem, "it answered %u, and is not a yett gateway",
                    response->status);
}

static bool read_upstream_files(const struct upstream_spec *spec, struct buf files[3],
                                struct upstream_files *inputs, struct problem *problem)
{
    struct problem absent;
    for (size_t i = 0; i < spec->ca_file_count; i++) {
        if (!file_read(spec->ca_files[i], 4 * MIB, &files[0], problem))
            return false;
        buf_add_byte(&files[0], '\n');
    }
    *inputs =
        (struct upstream_files){.ca_pem = buf_slice(&files[0]),
                                .parent_password = slice_trim(slice_of(getenv(TOKEN_VARIABLE)))};
    if (file_read("/etc/hosts", 16 * MIB, &files[1], &absent))
        inputs->etc_hosts = buf_slice(&files[1]);
    if (file_read("/etc/resolv.conf", MIB, &files[2], &absent))
        inputs->resolv_conf = buf_slice(&files[2]);
    return true;
}

static json_t *fetch_page(const struct policy *policy, struct problem *problem)
{
    /* No core dump while the token is in use. The supervisor must be dumpable again for a moment,
     * to map its child's ids. */
    int dumpable = prctl(PR_GET_DUMPABLE);
    prctl(PR_SET_DUMPABLE, 0);
    struct inquiry inquiry = {.loop = must_have(loop_new()), .problem = problem};
    struct upstream *upstream = must_have(upstream_new(inquiry.loop));
    struct client_request request = {.method = SLICE_INIT("GET"),
                                     .url = SLICE_INIT("http://" SELF_HOST "/"),
                                     .max_response_bytes = POLICY_MAX_BYTES};
    struct buf files[3] = {0};
    struct upstream_files inputs;
    if (read_upstream_files(&policy->gateway.upstream, files, &inputs, problem) &&
        upstream_configure(upstream, policy, &inputs, problem)) {
        must_have(client_send(upstream, &request, take_page, &inquiry));
        loop_run(inquiry.loop);
    }
    upstream_free(upstream);
    loop_run_once(inquiry.loop, 0);
    stream_drop_closing();
    loop_free(inquiry.loop);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        buf_free(&files[i]);
    prctl(PR_SET_DUMPABLE, dumpable == 1);
    return inquiry.page;
}

/* The rules serve DNS alone, so the scheme and the port do not matter. */
static bool adopt_page(struct remote_gateway *remote, json_t *upstream, struct problem *problem)
{
    const char *trusted;
    json_t *hosts, *host;
    size_t i;
    if (json_unpack(remote->page, "{ss so so}", "ca", &trusted, "hosts", &hosts, "placeholders",
                    &remote->placeholders) != 0)
        return problem_set(problem, "its page lacks `ca`, `hosts` or `placeholders`");
    remote->trusted = slice_of(trusted);
    json_array_foreach(hosts, i, host)
    {
        const char *name = json_string_value(host);
        json_array_set_new(hosts, i, json_sprintf("https://%s", name ? name : ""));
    }
    return compile(remote, upstream, hosts, problem);
}

bool remote_gateway_open(struct remote_gateway *remote, const char *url, const char *ca_file,
                         const struct policy *local, struct problem *problem)
{
    *remote = (struct remote_gateway){0};
    AUTO_FREE char *ca_path = ca_file ? realpath(ca_file, NULL) : NULL;
    if (ca_file && !ca_path)
        return problem_errno(problem, "cannot read %s", ca_file);
    if (!check_url(url, problem))
        return false;
    json_t *upstream = must_have(describe_upstream(url, ca_path, &local->gateway.upstream));
    bool opened = compile(remote, upstream, NULL, problem) &&
                  (remote->page = fetch_page(remote->policy, problem)) &&
                  adopt_page(remote, upstream, problem);
    json_decref(upstream);
    return opened || problem_prefix(problem, "cannot use the gateway at %s", url);
}

void remote_gateway_free(struct remote_gateway *remote)
{
    policy_release(remote->policy);
    policy_source_free(&remote->source);
    json_decref(remote->page);
}
