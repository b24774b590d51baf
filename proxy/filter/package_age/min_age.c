/* `min_age`: keeps new releases of packages from a sandbox. Metadata is rewritten without them, so
 * that a client chooses an older one. That is a convenience. What enforces the rule is that a file
 * passes only once its date is known, from metadata that passed earlier or from a lookup. */
#include "base/charset.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "base/table.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/json_walk.h"
#include "proxy/filter/package_age/dates.h"
#include "proxy/filter/package_age/lookup.h"
#include "proxy/filter/package_age/registry.h"
#include "proxy/filter/request.h"

enum { PACKAGE_PATH_BYTES = 1024 };

struct age_check {
    const struct package_registry *registry;
    struct resource resource;
    struct slice registry_url; /* Where the metadata is, with no final slash. */
    uint64_t scope;            /* For dates.h. */
    int64_t cutoff_ms;

    /* For a file. */
    struct lookup lookup;
    bool dated;
    int64_t published_ms;

    /* For metadata. */
    bool as_html, rewrites, remembers;
    struct held_metadata held;
    struct buf rewritten;
};

/* Only a path that every server reads the same way can be judged. */
static bool is_plain_path(struct slice path)
{
    if (!is_alnum_or(path, "/-._~@+!'()*"))
        return false;
    while (path.len) {
        struct slice segment = slice_take_item(&path, '/');
        if (!segment.len || slice_equal(segment, SLICE(".")) || slice_equal(segment, SLICE("..")))
            return false;
    }
    return true;
}

static struct resource classify(struct exchange *x, const struct min_age_spec *spec,
                                const struct package_registry *registry)
{
    const struct resource unknown = {RESOURCE_UNKNOWN};
    struct slice written = x->url.path;
    if (written.len > PACKAGE_PATH_BYTES || !slice_take_prefix(&written, spec->base_path) ||
        (written.len && !slice_take_prefix(&written, SLICE("/"))))
        return unknown;
    AUTO_BUF struct buf decoded = {0};
    percent_decode(&decoded, written);
    x->arena.failed |= decoded.failed;
    struct slice path = arena_copy(&x->arena, buf_slice(&decoded));
    struct resource found = is_plain_path(path) ? registry->classify(&x->arena, path) : unknown;
    return spec->source == PACKAGES_PYPI_FILES && found.kind != RESOURCE_FILE ? unknown : found;
}

static bool is_exempt(const struct exchange *x, const struct min_age_spec *spec,
                      const struct resource *resource)
{
    /* `npm deprecate` reads the document in order to send it back, so it must get all of it. */
    bool for_editing =
        resource->kind == RESOURCE_METADATA && slice_equal(x->url.query, SLICE("?write=true"));
    return resource->kind == RESOURCE_OTHER || for_editing ||
           (resource->package.len && name_list_has(&spec->except, resource->package));
}

static struct slice registry_url_of(struct exchange *x, const struct min_age_spec *spec)
{
    if (spec->index_origin.len)
        return arena_copy(&x->arena, spec->index_origin);
    AUTO_BUF struct buf text = {0};
    url_write(&(struct url){x->url.scheme, x->url.port, x->url.host, spec->base_path}, &text);
    x->arena.failed |= text.failed;
    return arena_copy(&x->arena, buf_slice(&text));
}

static void *min_age_open(struct exchange *x)
{
    if (!x->decision.min_age)
        return NULL;
    const struct min_age_spec *spec = x->decision.min_age->min_age;
    const struct package_registry *registry =
        spec->source == PACKAGES_NPM ? &npm_registry : &pypi_registry;
    struct resource resource = classify(x, spec, registry);
    struct age_check *check =
        is_exempt(x, spec, &resource) ? NULL : ARENA_NEW(&x->arena, struct age_check, 1);
    if (!check)
        return NULL;
    check->registry = registry;
    check->resource = resource;
    check->registry_url = registry_url_of(x, spec);
    check->scope =
        table_hash(arena_printf(&x->arena, "%llu %.*s %.*s", (unsigned long long)x->tenant->serial,
                                SLICE_ARG(check->registry_url), SLICE_ARG(resource.package)));
    check->cutoff_ms = clock_wall_ms() - spec->age_ms;
    /* A query might make the registry answer with something other than its own dates. */
    check->remembers = resource.kind == RESOURCE_FILE || !x->url.query.len;
    struct slice accept = http_field_value(&x->request->fields, SLICE("Accept"));
    check->as_html = registry == &pypi_registry && slice_starts(x->url.path, SLICE("/simple/")) &&
                     slice_find(accept, SLICE("json")) == accept.len;
    return check;
}

static void on_release(void *state, struct slice release, int64_t published_ms)
{
    struct age_check *check = state;
    if (check->remembers)
        dates_remember(check->scope, release, published_ms);
    if (check->resource.kind != RESOURCE_FILE || !slice_equal(release, check->resource.release))
        return;
    check->published_ms = check->dated ? GREATER(check->published_ms, published_ms) : published_ms;
    check->dated = true;
}

/* `why` completes "the registry ...". */
static enum fault refuse_undated(const struct age_check *check, struct exchange *x, const char *why)
{
    struct slice package = check->resource.package;
    exchange_refuse(x, FAULT_PACKAGE_AGE_UNKNOWN,
                    "`min_age` needs the dates of %.*s, and the registry %s", SLICE_ARG(package),
                    why);
    return exchange_hint(x, "to fetch it at any age, list %.*s under `min_age.except`",
                         SLICE_ARG(package));
}

static enum fault read_metadata(struct age_check *check, struct exchange *x, struct slice text,
                                struct buf *out)
{
    text = slice_trim(text);
    if (!json_spells_object(text) || !json_is_well_formed(text))
        return refuse_undated(check, x, "did not answer with a JSON object");
    AUTO_ARENA struct arena arena = {0};
    struct metadata_pass pass = {&arena, check->cutoff_ms, on_release, check, check->as_html, out};
    check->registry->read_metadata(text, &pass);
    return arena.failed || (out && out->failed) ? exchange_out_of_memory(x) : FAULT_NONE;
}

/* A file */

static enum fault judge_date(const struct age_check *check, struct exchange *x)
{
    if (!check->dated)
        return refuse_undated(check, x, "has none for this release");
    if (check->published_ms <= check->cutoff_ms)
        return FAULT_NONE;
    const struct min_age_spec *spec = x->decision.min_age->min_age;
    const struct resource *resource = &check->resource;
    char published[RFC3339_BYTES], due[RFC3339_BYTES];
    rfc3339_format(check->published_ms, published);
    rfc3339_format(check->published_ms + spec->age_ms, due);
    exchange_refuse(x, FAULT_PACKAGE_TOO_NEW, "%.*s %.*s was published at %.*s, less than %s ago",
                    SLICE_ARG(resource->package), SLICE_ARG(resource->release), RFC3339_BYTES,
                    published, spec->age_text.at);
    return exchange_hint(x,
                         "use an older version, wait until %.*s, or list %.*s under "
                         "`min_age.except`",
                         RFC3339_BYTES, due, SLICE_ARG(resource->package));
}

static enum fault judge_by_lookup(struct age_check *check, struct exchange *x)
{
    const struct lookup *lookup = &check->lookup;
    TRY(x->reply.fault);
    if (lookup->status != 200) {
        refuse_undated(check, x, arena_printf(&x->arena, "answered %u", lookup->status).at);
        if (lookup->status == 429 || lookup->status >= 500) /* So that the client tries again. */
            x->reply.status = 502;
        return x->reply.fault;
    }
    TRY(read_metadata(check, x, buf_slice(&lookup->body.text), NULL));
    return judge_date(check, x);
}

static enum step inspect_file(struct age_check *check, struct exchange *x)
{
    const struct resource *resource = &check->resource;
    if (check->lookup.over) {
        enum fault fault = judge_by_lookup(check, x);
        lookup_close(&check->lookup);
        return fault == FAULT_NONE ? STEP_NEXT : STEP_STOP;
    }
    if (check->lookup.x)
        return STEP_WAIT;
    check->dated = dates_recall(check->scope, resource->release, &check->published_ms);
    if (check->dated)
        return judge_date(check, x) == FAULT_NONE ? STEP_NEXT : STEP_STOP;
    struct slice url = arena_printf(&x->arena, "%.*s%.*s", SLICE_ARG(check->registry_url),
                                    SLICE_ARG(resource->metadata_path));
    enum fault fault = lookup_start(&check->lookup, x, url, check->registry->accept);
    return fault == FAULT_NONE ? STEP_WAIT : STEP_STOP;
}

/* npm prints this field, and of a refusal's body only `error`. */
static void tell_npm(struct exchange *x)
{
    struct slice notice = arena_printf(&x->arena, "yett: %.*s; %.*s", SLICE_ARG(x->reply.reason),
                                       SLICE_ARG(x->reply.hint));
    if (field_value_valid(notice))
        http_field_add(&x->reply.fields, &x->arena, SLICE("npm-notice"), slice_trim(notice));
}

static enum step min_age_inspect(void *state, struct exchange *x)
{
    struct age_check *check = state;
    enum step step = STEP_NEXT;
    if (check->resource.kind == RESOURCE_METADATA) {
        x->plain_response = true;
    } else if (check->resource.kind == RESOURCE_FILE) {
        step = inspect_file(check, x);
    } else {
        exchange_refuse(x, FAULT_PACKAGE_AGE_UNKNOWN,
                        "`min_age` cannot tell from this URL which release it is");
        exchange_hint(x, "fetch the package by the registry's usual URL, or take `min_age` off "
                         "the preset");
        step = STEP_STOP;
    }
    if (step == STEP_STOP && check->registry == &npm_registry)
        tell_npm(x);
    return step;
}

/* Metadata */

/* A copy that the client has cached may show what is now hidden, or lack what is now old enough. */
static enum fault ask_for_dates(void *state, struct exchange *x, struct http_head *outgoing,
                                UNUSED const struct verified_peer *peer)
{
    const struct age_check *check = state;
    if (check->resource.kind != RESOURCE_METADATA)
        return FAULT_NONE;
    for (const char *const *name = NAMES("If-None-Match", "If-Modified-Since", "Range"); *name;
         name++)
        http_field_remove(&outgoing->fields, slice_of(*name));
    http_field_set(&outgoing->fields, &x->arena, SLICE("Accept"),
                   slice_of(check->registry->accept));
    return FAULT_NONE;
}

static enum fault min_age_response_head(void *state, struct exchange *x, struct http_head *head)
{
    struct age_check *check = state;
    if (check->resource.kind != RESOURCE_METADATA || head->status / 100 != 2)
        return FAULT_NONE;
    struct slice type = http_field_value(&head->fields, SLICE("Content-Type"));
    if (head->status != 200 || slice_find(type, SLICE("json")) == type.len)
        return refuse_undated(check, x, "did not answer with JSON");
    for (const char *const *name = NAMES("ETag", "Last-Modified", "Accept-Ranges"); *name; name++)
        http_field_remove(&head->fields, slice_of(*name));
    if (check->as_html)
        http_field_set(&head->fields, &x->arena, SLICE("Content-Type"),
                       SLICE("text/html; charset=utf-8"));
    check->rewrites = !slice_equal(x->request->method, SLICE("HEAD"));
    head->body = check->rewrites ? BODY_STREAMED : BODY_NONE;
    return FAULT_NONE;
}

static enum fault min_age_response_data(void *state, struct exchange *x, struct slice *bytes,
                                        bool last)
{
    struct age_check *check = state;
    if (!check->rewrites)
        return FAULT_NONE;
    TRY(metadata_hold(&check->held, x, *bytes));
    if (last) {
        TRY(read_metadata(check, x, buf_slice(&check->held.text), &check->rewritten));
        buf_free(&check->held.text); /* Its charge stands for the copy until that is sent. */
        x->response_tail = buf_slice(&check->rewritten);
    }
    *bytes = SLICE("");
    return FAULT_NONE;
}

static void min_age_close(void *state, struct exchange *x)
{
    struct age_check *check = state;
    lookup_close(&check->lookup);
    metadata_release(&check->held, x);
    buf_free(&check->rewritten);
}

const struct filter min_age_filter = {
    .open = min_age_open,
    .inspect = min_age_inspect,
    .inject = ask_for_dates,
    .response_head = min_age_response_head,
    .response_data = min_age_response_data,
    .close = min_age_close,
    .policy_replaced = filter_keeps_no_policy,
};
