/* Any text either loads, and can then be reviewed and asked, or is refused with its place. */
#include "policy/review.h"
#include "policy/verdict.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void ask(const struct ruleset *ruleset)
{
    static const char *const urls[] = {"https://a.test/x/y%2fz;p?q=1", "http://r.internal/v1/x",
                                       "tcp://a.test:22",
                                       "https://g.test/o/r.git/info/refs?service=git-upload-pack"};
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        AUTO_ARENA struct arena arena = {0};
        AUTO_BUF struct buf words = {0};
        struct url url;
        INVARIANT(url_parse(slice_of(urls[i]), &url));
        route_rewrite(ruleset, &url, &arena);
        struct policy_query query = {&url, SLICE("GET")};
        struct decision decision;
        judge(ruleset, &query, &decision);
        if (decision.verdict == VERDICT_ALLOW) {
            INVARIANT(decision.rule && judge_name(ruleset, &url.host, NULL));
        } else {
            decision_write_reason(&decision, &query, &words);
            decision_write_hint(&decision, &query, &words);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* As a decoded source, it reads no client's configuration. */
    AUTO_POLICY_SOURCE struct policy_source source = {.decoded = true};
    policy_source_set_text(&source, "p.yaml", (struct slice){(const char *)data, size});
    struct problem problem = {""};
    AUTO_POLICY const struct policy *policy = policy_compile(&source, &problem);
    if (!policy) {
        INVARIANT(slice_starts(slice_of(problem.text), SLICE("p.yaml:")));
        return 0;
    }
    AUTO_BUF struct buf warnings = {0};
    policy_review(policy, &warnings);
    ask(policy->top);
    for (size_t i = 0; i < policy->named_count; i++)
        ask(policy->named[i]);
    return 0;
}
