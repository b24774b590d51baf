/* The indexed matcher against one that shares no code with it: this one tries every rule in turn,
 * on every reading of the path, with plain strings and recursion. */
#include "verdicts.h"

#include <fnmatch.h>

enum { RULES = 8, TEXT_BYTES = 128, READINGS = 32 };

struct plain_rule {
    bool denies, has_rate;
    const char *method, *scheme, *host;
    char path[TEXT_BYTES];
};

struct plain_request {
    const char *method, *scheme, *host;
    char path[TEXT_BYTES];
};

#define PICK(seed, ...)                                                                            \
    ((const char *[]){__VA_ARGS__})[test_random(seed) % COUNT_OF(((const char *[]){__VA_ARGS__}))]

static void append(char *text, const char *more)
{
    size_t len = strlen(text);
    snprintf(text + len, TEXT_BYTES - len, "%s", more);
}

static void replace_all(char *text, const char *old, char new)
{
    for (char *at; (at = strstr(text, old));) {
        *at = new;
        memmove(at + 1, at + strlen(old), strlen(at + strlen(old)) + 1);
    }
}

static bool host_matches(const char *pattern, const char *host)
{
    if (strncmp(pattern, "**", 2) == 0)
        return fnmatch(pattern + 1, host, 0) == 0;
    char slashed[2][TEXT_BYTES] = {"", ""};
    append(slashed[0], pattern);
    append(slashed[1], host);
    replace_all(slashed[0], ".", '/');
    replace_all(slashed[1], ".", '/');
    return fnmatch(slashed[0], slashed[1], FNM_PATHNAME) == 0;
}

static bool path_matches(const char *pattern, const char *path, bool loosely)
{
    if (!*pattern)
        return !*path;
    const char *pattern_end = strchrnul(pattern + 1, '/');
    const char *path_end = *path ? strchrnul(path + 1, '/') : path;
    if (strncmp(pattern, "/**", 3) == 0)
        return path_matches(pattern_end, path, loosely) ||
               (*path && path_matches(pattern, path_end, loosely));
    if (!*path || (!loosely && path_end == path + 1 && pattern_end != pattern + 1))
        return false;
    char wanted[TEXT_BYTES], found[TEXT_BYTES];
    snprintf(wanted, sizeof wanted, "%.*s", (int)(pattern_end - pattern), pattern);
    snprintf(found, sizeof found, "%.*s", (int)(path_end - path), path);
    return fnmatch(wanted, found, loosely ? FNM_CASEFOLD : 0) == 0 &&
           path_matches(pattern_end, path_end, loosely);
}

static void cut_parameters(char *path)
{
    for (char *at; (at = strchr(path, ';'));)
        memmove(at, strchrnul(at, '/'), strlen(strchrnul(at, '/')) + 1);
}

static void read_as(const char *path, unsigned reading, char *out)
{
    out[0] = '\0';
    append(out, path);
    replace_all(out, "%61", 'a');
    replace_all(out, "%2e", '.');
    if (reading & 1)
        cut_parameters(out);
    replace_all(out, "%2f", reading & 2 ? '/' : '\1');
    if (reading & 4)
        replace_all(out, "\\", '/');
    if (reading & 8)
        cut_parameters(out);
    if (reading & 16) {
        replace_all(out, "//", '/');
        if (out[strlen(out) - 1] == '/')
            out[strlen(out) - 1] = '\0';
    }
}

static bool has_dot_segment(const char *path)
{
    for (unsigned reading = 0; reading < READINGS; reading++) {
        char text[TEXT_BYTES];
        read_as(path, reading, text);
        append(text, "/");
        if (strstr(text, "/./") || strstr(text, "/../"))
            return true;
    }
    return false;
}

static bool names_a_path(const struct plain_rule *rule)
{
    return rule->path[0] && strcmp(rule->path, "/**") != 0;
}

static bool serves(const struct plain_rule *rule, const struct plain_request *request, bool loosely)
{
    const char *scheme = rule->scheme[0] ? rule->scheme : loosely ? request->scheme : "https://";
    return strcmp(scheme, request->scheme) == 0 && host_matches(rule->host, request->host);
}

static bool matches(const struct plain_rule *rule, const struct plain_request *request,
                    bool loosely)
{
    if (!serves(rule, request, loosely) ||
        (rule->method[0] && strcmp(rule->method, request->method) != 0))
        return false;
    for (unsigned reading = 0; reading < (loosely ? READINGS : 1); reading++) {
        char text[TEXT_BYTES];
        read_as(request->path, reading, text);
        if (!names_a_path(rule) || path_matches(rule->path, text, loosely))
            return true;
    }
    return false;
}

/* The number of rates that apply, or -1 for a refusal. */
static int naive_verdict(const struct plain_rule *rules, const struct plain_request *request)
{
    bool dotted = has_dot_segment(request->path), allowed = false;
    int rates = 0;
    for (const struct plain_rule *rule = rules; rule < rules + RULES; rule++) {
        if ((rule->denies && matches(rule, request, true)) ||
            (dotted && (rule->denies || rule->has_rate) && names_a_path(rule) &&
             serves(rule, request, true)))
            return -1;
        allowed |=
            !rule->denies && !(dotted && names_a_path(rule)) && matches(rule, request, false);
        rates += rule->has_rate && matches(rule, request, true);
    }
    return allowed ? rates : -1;
}

static const struct policy *draw_policy(uint64_t *seed, struct plain_rule *rules, struct buf *text)
{
    for (size_t i = 0; i < RULES; i++) {
        struct plain_rule *rule = &rules[i];
        *rule = (struct plain_rule){.denies = i >= RULES - 2};
        rule->has_rate = !rule->denies && test_random(seed) % 3 == 0;
        rule->method = PICK(seed, "", "", "GET ", "PUT ");
        rule->scheme = PICK(seed, "", "", "https://", "http://");
        rule->host = PICK(seed, "a.t", "x.a.t", "*.t", "*.a.t", "x.*.t", "**.t", "**.a.t", "**");
        for (uint64_t n = test_random(seed) % 3 + rule->denies; n; n--)
            append(rule->path,
                   PICK(seed, "/a", "/b", "/A", "/ab", "/*", "/**", "/a*", "/*b", "/a*b*"));
        buf_add_text(text, i == 0 ? "allow:\n" : i == RULES - 2 ? "deny:\n" : "");
        buf_printf(text, "- {url: '%s%s%s%s'%s}\n", rule->method, rule->scheme, rule->host,
                   rule->path, rule->has_rate ? ", rate: 1/s" : "");
    }
    return policy_of(buf_text(text));
}

static void the_matcher_agrees_with_a_naive_one(UNUSED void **state)
{
    uint64_t seed = 20260101;
    size_t allowed = 0, asked = 0;
    for (int round = 0; round < 400; round++) {
        struct plain_rule rules[RULES];
        AUTO_BUF struct buf text = {0};
        AUTO_POLICY const struct policy *policy = draw_policy(&seed, rules, &text);
        for (int i = 0; i < 50; i++, asked++) {
            struct plain_request request = {0};
            request.method = PICK(&seed, "GET ", "PUT ");
            request.scheme = PICK(&seed, "https://", "https://", "http://");
            request.host = PICK(&seed, "a.t", "b.t", "x.a.t", "y.x.a.t");
            for (uint64_t n = 1 + test_random(&seed) % 3; n; n--)
                append(request.path,
                       PICK(&seed, "/a", "/a", "/b", "/b", "/ab", "/A", "/%61", "/", "/..",
                            "/a%2fb", "/a\\b", "/a;b", "/;a%2fb", "/%2e;", "/a%2f.b"));
            char line[2 * TEXT_BYTES];
            snprintf(line, sizeof line, "%s%s%s%s", request.method, request.scheme, request.host,
                     request.path);
            struct asked a;
            ask(policy->top, line, &a);
            int verdict = a.decision.fault ? -1 : (int)a.decision.rate_count;
            if (verdict != naive_verdict(rules, &request))
                fail_msg("%s gets %d under\n%s", line, verdict, buf_text(&text));
            /* What is allowed must also get past DNS and CONNECT. */
            if (verdict >= 0) {
                assert_true(judge_name(policy->top, &a.url.host, NULL));
                assert_int_equal(
                    judge_connection(policy->top, &a.url.host, a.url.port, &a.decision),
                    CONN_MODE_HTTP);
                allowed++;
            }
        }
    }
    assert_in_range(allowed, asked / 10, asked - asked / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_matcher_agrees_with_a_naive_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
