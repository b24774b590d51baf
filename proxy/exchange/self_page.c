#include "proxy/exchange/self_page.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "policy/policy.h"
#include "policy/spec/inject.h"
#include "tenant/ledger.h"

bool self_page_wanted(const struct exchange *x)
{
    return x->request && slice_equal(host_slice(&x->url.host), SLICE(SELF_HOST));
}

/* Starts the next item of the list or object that `page` is in. */
static void separate(struct buf *page)
{
    struct slice text = buf_slice(page);
    bool first = slice_ends(text, SLICE("[")) || slice_ends(text, SLICE("{"));
    buf_add_text(page, first ? "\n    " : ",\n    ");
}

static void add_text(void *page, struct slice text)
{
    separate(page);
    json_quote(page, text);
}

static void add_pair(void *page, struct slice name, struct slice value)
{
    add_text(page, name);
    buf_add_text(page, ": ");
    json_quote(page, value);
}

static void add_placeholder(void *page, const char *variable, const char *value)
{
    add_pair(page, slice_of(variable), slice_of(value));
}

static void add_rules(struct buf *page, const struct rule *const *rules, size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_text(page, rules[i]->text);
}

static void add_remaining_budget(struct buf *page, struct exchange *x)
{
    const struct budget_spec *budget = x->ruleset->budget;
    if (!budget)
        return;
    struct balance balance = ledger_balance(x->tenant, budget, clock_ms());
    for (enum budget_item item = 0; item < BUDGET_ITEMS; item++) {
        uint64_t left = balance_left(&balance, budget, item);
        if (left == BUDGET_UNLIMITED)
            continue;
        add_text(page, slice_of(budget_item_name(item)));
        buf_add_text(page, ": ");
        if (item == BUDGET_USD)
            buf_printf(page, "%.9g", (double)left / NANO_USD);
        else
            buf_add_decimal(page, left);
    }
    if (balance.resets_in_ms > 0) {
        separate(page);
        buf_printf(page, "\"resets_in_s\": %lld", (long long)(balance.resets_in_ms + 999) / 1000);
    }
}

static struct slice trusted_pem(const struct exchange *x)
{
    return x->worker->trusted;
}

static void write_page(struct exchange *x, struct buf *page)
{
    const struct ruleset *own = x->ruleset, *top = x->policy->top;
    buf_add_text(page, "{\n  \"sandbox\": ");
    json_quote(page, slice_of(x->tenant->id));
    buf_add_text(page, ",\n  \"policy\": ");
    json_quote(page, slice_of(own->name));
    buf_add_text(page, ",\n  \"allow\": [");
    add_rules(page, own->allows, own->allow_count);
    buf_add_text(page, "],\n  \"deny\": [");
    add_rules(page, top->denies, own == top ? 0 : top->deny_count);
    add_rules(page, own->denies, own->deny_count);
    buf_add_text(page, "],\n  \"routes\": {");
    ruleset_routes(own, add_pair, page);
    buf_add_text(page, "},\n  \"hosts\": [");
    ruleset_hosts(own, add_text, page);
    buf_add_text(page, "],\n  \"budget\": {");
    add_remaining_budget(page, x);
    buf_add_text(page, "},\n  \"placeholders\": {");
    ruleset_placeholders(own, add_placeholder, page);
    buf_add_text(page, "},\n  \"ca\": ");
    json_quote(page, trusted_pem(x));
    buf_add_text(page, "\n}\n");
}

enum fault self_page_compose(struct exchange *x)
{
    struct slice method = x->request->method;
    bool wants_ca = slice_equal(x->url.path, SLICE("/ca.crt"));
    if (!(slice_equal(method, SLICE("GET")) || slice_equal(method, SLICE("HEAD"))) ||
        !(wants_ca || slice_equal(x->url.path, SLICE("/")))) {
        exchange_refuse(x, FAULT_NOT_ALLOWED, SELF_HOST " has no such page");
        return exchange_hint(x, "GET http://" SELF_HOST "/ or http://" SELF_HOST "/ca.crt");
    }
    AUTO_BUF struct buf page = {0};
    if (wants_ca)
        buf_add(&page, trusted_pem(x));
    else
        write_page(x, &page);
    x->reply.content_type = wants_ca ? SLICE("application/x-pem-file") : SLICE("application/json");
    x->reply.body = arena_copy(&x->arena, buf_slice(&page));
    return page.failed || x->arena.failed ? exchange_out_of_memory(x) : FAULT_NONE;
}
