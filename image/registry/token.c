/* Logging in: https://distribution.github.io/distribution/spec/auth/ */
#include "base/encoding.h"
#include "image/registry/challenge.h"
#include "image/registry/registry.h"

#include <jansson.h>

static bool find_login(struct registry *registry, struct problem *problem)
{
    const struct registry_options *options = registry->options;
    if (registry->login_searched)
        return true;
    registry->login_searched = true;
    if (!options->login.user)
        return !options->stored_logins ||
               login_find(&registry->reference, &registry->login, problem);
    buf_add_text(&registry->login.user, options->login.user);
    buf_add_text(&registry->login.secret, options->login.password);
    return true;
}

static void write_basic(const struct login *login, struct buf *out)
{
    AUTO_BUF struct buf pair = {.sensitive = true};
    buf_add(&pair, buf_slice(&login->user));
    buf_add_byte(&pair, ':');
    buf_add(&pair, buf_slice(&login->secret));
    buf_add_text(out, "Basic ");
    base64_encode(out, buf_slice(&pair));
}

/* The registry gets the token server's answer. If it could name any plain http:// server, it could
 * read what a service on the caller's own network hands out, such as a cloud's access token. */
static bool check_realm(const struct registry *registry, struct slice realm, struct url *url,
                        struct problem *problem)
{
    const struct url *origin = &registry->origin;
    if (!url_parse(realm, url))
        return problem_set(problem, "the registry's token server has no valid URL");
    bool near = slice_equal(host_slice(&url->host), host_slice(&origin->host)) ||
                (host_is_loopback(&url->host) && host_is_loopback(&origin->host));
    return url->scheme == SCHEME_HTTPS || (origin->scheme == SCHEME_HTTP && near) ||
           problem_set(problem, "the registry's token server, %s, does not use https://",
                       url->host.text);
}

static bool fetch_token(struct registry *registry, const struct challenge *challenge,
                        struct problem *problem)
{
    struct url url;
    if (!check_realm(registry, challenge->realm, &url, problem))
        return false;
    const struct login *login = &registry->login;
    AUTO_BUF struct buf form = {.sensitive = true};
    buf_printf(&form, "scope=repository:%s:%s", registry->reference.repository, registry->actions);
    buf_add_text(&form, challenge->service.len ? "&service=" : "");
    percent_encode(&form, challenge->service);

    AUTO_CALL struct call call = {.method = "GET",
                                  .to_token_server = true,
                                  .answer.sensitive = true,
                                  .token_login.sensitive = true};
    buf_add(&call.target, challenge->realm);
    if (login->secret.len && !login->user.len) {
        buf_add_text(&form, "&grant_type=refresh_token&client_id=yett&refresh_token=");
        percent_encode(&form, buf_slice(&login->secret));
        call.method = "POST";
        call.content_type = "application/x-www-form-urlencoded";
        call.body = buf_slice(&form);
    } else {
        buf_printf(&call.target, "%c%s", url.query.len ? '&' : '?', buf_text(&form));
        if (login->user.len)
            write_basic(login, &call.token_login);
    }
    if (!registry_run(registry, &call, 1, NULL, problem))
        return false;
    json_auto_t *answer = json_loads(buf_text(&call.answer), 0, NULL);
    const char *token = json_string_value(json_object_get(answer, "token"));
    if (!token || !*token)
        token = json_string_value(json_object_get(answer, "access_token"));
    if (!token)
        return problem_set(problem, "the token server, %s, sent no token", url.host.text);
    buf_add_text(&registry->authorization, "Bearer ");
    buf_add_text(&registry->authorization, token);
    return true;
}

bool registry_log_in(struct registry *registry, struct slice text, struct problem *problem)
{
    struct challenge challenge = {0};
    challenge_read(text, &challenge);
    if (!find_login(registry, problem))
        return false;
    registry->logins++;
    buf_truncate(&registry->authorization, 0);
    if (challenge.scheme == CHALLENGE_BEARER)
        return fetch_token(registry, &challenge, problem);
    if (challenge.scheme == CHALLENGE_BASIC && registry->login.user.len)
        write_basic(&registry->login, &registry->authorization);
    return true;
}
