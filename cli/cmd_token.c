#include "base/clock.h"
#include "base/file.h"
#include "cli/command.h"
#include "gateway/confine.h"
#include "gateway/keeper/loaded_config.h"
#include "policy/policy.h"
#include "policy/quantity.h"
#include "secrets/store.h"
#include "tenant/revoked_file.h"
#include "tenant/store/revoke.h"
#include "tenant/token.h"

#define DEFAULT_TTL "15m"

enum { HOST_FILE_BYTES = 16 * MIB };

static int fail(const struct problem *problem, int status)
{
    say("%s", problem->text);
    return status;
}

static int bad_id(const struct command *command)
{
    return usage_error(command, "an id is 1 to %d printable ASCII characters, with no space",
                       TOKEN_NAME_BYTES);
}

static int mint(const struct arguments *arguments, const struct policy *policy)
{
    const struct command *command = arguments->command;
    const char *id = argument(arguments, "id"), *name = argument(arguments, "as");
    const char *ttl = argument(arguments, "ttl");
    struct token token = {0};
    int64_t ttl_ms;
    if (!id || arguments->word_count != 1)
        return usage_error(command, "name the sandbox with --id NAME");
    if (!token_id_valid(slice_of(id)) || !slice_to_text(slice_of(id), token.id, sizeof token.id))
        return bad_id(command);
    if (!duration_parse(slice_of(ttl ? ttl : DEFAULT_TTL), &ttl_ms) || ttl_ms <= 0 ||
        ttl_ms > TOKEN_MAX_LIFE_MS)
        return usage_error(command, "--ttl takes a duration such as 15m, of at most %dd",
                           TOKEN_MAX_DAYS);
    if (!policy_ruleset(policy, slice_of(name)))
        return usage_error(command, "there is no policy \"%s\"; name one of `policies:`", name);
    if (!slice_to_text(slice_of(name), token.policy, sizeof token.policy))
        return usage_error(command, "a token holds a policy's name of at most %d bytes",
                           TOKEN_NAME_BYTES);

    struct problem problem;
    AUTO_BUF struct buf bytes = {.sensitive = true}, text = {.sensitive = true};
    struct token_key key;
    if (!secret_read_now(policy, policy->gateway.identity.token_keys[0], &bytes, &problem) ||
        !token_key_set(&key, buf_slice(&bytes), &problem))
        return fail(&problem, EXIT_BAD_INPUT);
    token.issued_wall_ms = clock_wall_ms();
    token.expires_wall_ms = token.issued_wall_ms + ttl_ms;
    token_write(&token, &key, &text);
    if (text.failed)
        return fail(&(struct problem){"cannot sign the token"}, EXIT_OWN_FAILURE);
    puts(buf_text(&text));
    return 0;
}

/* The store's name is looked up as the gateway would, and a host may lack either file. */
static struct resolver *make_resolver(struct loop *loop, const struct gateway_spec *gateway)
{
    struct problem ignored;
    AUTO_BUF struct buf hosts = {0}, servers = {0};
    UNUSED bool has_hosts = file_read("/etc/hosts", HOST_FILE_BYTES, &hosts, &ignored);
    UNUSED bool has_servers = file_read("/etc/resolv.conf", HOST_FILE_BYTES, &servers, &ignored);
    struct resolver_host fixed[LOOKUP_ADDRESSES];
    struct resolver_config config = {
        gateway->upstream.resolvers, gateway->upstream.resolver_count, fixed, 0, buf_slice(&hosts),
        buf_slice(&servers)};
    for (size_t h = 0; h < gateway->upstream.host_count; h++) {
        const struct static_host *host = &gateway->upstream.hosts[h];
        if (!slice_equal(host_slice(&host->name), host_slice(&gateway->store->host)))
            continue;
        for (size_t i = 0; i < host->address_count && config.host_count < COUNT_OF(fixed); i++)
            fixed[config.host_count++] =
                (struct resolver_host){host_slice(&host->name), host->addresses[i]};
    }
    return must_have(resolver_new(loop, &config));
}

static bool revoke_in_store(const struct policy *policy, struct slice id, struct problem *problem)
{
    const struct store_spec *store = policy->gateway.store;
    AUTO_BUF struct buf password = {.sensitive = true};
    if (store->password && !secret_read_now(policy, store->password, &password, problem))
        return false;
    struct loop *loop = must_have(loop_new());
    struct store_access access = {loop, make_resolver(loop, &policy->gateway), store,
                                  buf_slice(&password)};
    struct store_revocation revocation = {id, clock_wall_ms(), TOKEN_REMEMBER_MS, policy};
    bool done = store_revoke(&access, &revocation, problem);
    resolver_free(access.resolver);
    loop_free(loop);
    return done;
}

static bool revoke_in_file(const struct policy *policy, struct slice id, struct problem *problem)
{
    AUTO_FREE char *directory = loaded_config_state_directory(&policy->gateway, problem);
    if (!directory || !revoked_file_add(directory, id, clock_wall_ms(), problem))
        return false;
    if (!policy->gateway.state_dir)
        say("written in %s; if the gateway runs as another user or as a service, set "
            "`gateway.state_dir` and revoke again",
            directory);
    return true;
}

static int revoke_id(const struct arguments *arguments, const struct policy *policy)
{
    if (arguments->word_count != 2 || arguments->flag_count != 1)
        return usage_error(arguments->command, "revoke takes --policy FILE and one id");
    struct slice id = slice_of(arguments->words[1]);
    if (!token_id_valid(id))
        return bad_id(arguments->command);
    struct problem problem;
    if ((policy->gateway.store ? revoke_in_store : revoke_in_file)(policy, id, &problem))
        return 0;
    problem_prefix(&problem, "%s is not revoked", id.at);
    return fail(&problem, EXIT_OWN_FAILURE);
}

static int run(const struct arguments *arguments)
{
    struct slice action = slice_of(arguments->words[0]);
    const char *path = argument(arguments, "policy");
    if (!slice_equal(action, SLICE("mint")) && !slice_equal(action, SLICE("revoke")))
        return usage_error(arguments->command, "say `mint` or `revoke`");
    if (!path)
        return usage_error(arguments->command, "name the gateway's policy with --policy FILE");

    struct problem problem;
    if (!confine_memory(&problem))
        return fail(&problem, EXIT_OWN_FAILURE);
    AUTO_POLICY const struct policy *policy = policy_load(path, &problem);
    if (!policy)
        return fail(&problem, EXIT_BAD_INPUT);
    if (!policy->gateway.identity.token_key_count) {
        say("%s has no token key; add `gateway: {identity: {tokens: {keys: [{file: token.key}]}}}`",
            path);
        return EXIT_BAD_INPUT;
    }
    return slice_equal(action, SLICE("mint")) ? mint(arguments, policy)
                                              : revoke_id(arguments, policy);
}

const struct command command_token = {
    .name = "token",
    .summary = "Mint or revoke a sandbox's token",
    .usage = "mint --policy FILE --id NAME [--as POLICY] [--ttl DURATION]\n"
             "       yett token revoke --policy FILE NAME",
    .details =
        "`mint` prints a token, signed with the first of `gateway.identity.tokens.keys`. A client\n"
        "sends it as the proxy password, or as a Bearer token in Proxy-Authorization.\n"
        "\n"
        "`revoke` voids all that were minted for NAME until now, and ends their open streams. It\n"
        "writes to `gateway.store`, or else to the state directory. It exits 125 if it could not.\n"
        "\n"
        "Examples:\n"
        "  token=$(yett token mint --policy gateway.yaml --as ci --id job-42 --ttl 1h)\n"
        "  https_proxy=http://job:$token@gateway:3128 pip install requests\n"
        "  yett token revoke --policy gateway.yaml job-42\n",
    .flags =
        (const struct flag[]){
            {"policy", "FILE", "The gateway's policy", 'p'},
            {"id", "NAME", "The sandbox, for its budget, leases and events"},
            {"as", "POLICY", "One of `policies:` (default: the top-level rules)"},
            {"ttl", "DURATION", "How long the token lasts (default: " DEFAULT_TTL ")"},
            {NULL},
        },
    .run = run,
};
