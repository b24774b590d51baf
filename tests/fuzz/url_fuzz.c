/* A URL that is written back reads the same, and none slips past a deny or out of an allow. */
#include "base/encoding.h"
#include "policy/verdict.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct policy *the_policy(void)
{
    static const struct policy *policy;
    if (!policy) {
        AUTO_POLICY_SOURCE struct policy_source source = {0};
        struct problem problem;
        policy_source_set_text(
            &source, "p.yaml",
            SLICE("version: 1\n"
                  "allow: [a.test, b.test/pub/**, '**.w.test/**/*.whl', 10.0.0.1,\n"
                  "  {url: g.test/o/r, git: read}, 'tls://t.test',\n"
                  "  {url: q.test/*, query: {k: v*}, rate: 1/s}]\n"
                  "deny: a.test/admin/**"));
        policy = policy_compile(&source, &problem);
    }
    INVARIANT(policy);
    return policy;
}

/* The first segment, as an origin sees it that decodes the path and then tidies it. */
static bool origin_reads_first(struct slice path, struct slice name)
{
    AUTO_BUF struct buf decoded = {0};
    percent_decode(&decoded, path);
    struct slice first = {0};
    size_t depth = 0;
    for (struct slice rest = buf_slice(&decoded); rest.len;) {
        struct slice segment = slice_take_item(&rest, '/');
        if (slice_equal(segment, SLICE("..")))
            depth -= depth > 0;
        else if (segment.len && !slice_equal(segment, SLICE(".")) && depth++ == 0)
            first = segment;
    }
    return depth && slice_equal_nocase(first, name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct url url, again;
    if (!url_parse((struct slice){(const char *)data, size}, &url))
        return 0;
    AUTO_BUF struct buf text = {0};
    url_write(&url, &text);
    INVARIANT(url_parse(buf_slice(&text), &again));
    INVARIANT(url.scheme == again.scheme && url.port == again.port &&
              strcmp(url.host.text, again.host.text) == 0 && slice_equal(url.path, again.path) &&
              slice_equal(url.query, again.query));

    struct policy_query query = {&url, SLICE("GET")};
    struct decision decision;
    judge(the_policy()->top, &query, &decision);
    if (decision.verdict == VERDICT_DENY) {
        decision_write_reason(&decision, &query, &text);
        decision_write_hint(&decision, &query, &text);
    } else if (strcmp(url.host.text, "a.test") == 0) {
        INVARIANT(!origin_reads_first(url.path, SLICE("admin")));
    } else if (strcmp(url.host.text, "b.test") == 0) {
        INVARIANT(origin_reads_first(url.path, SLICE("pub")));
    }
    return 0;
}
