#include "cli/learn/draft.h"

#include "audit/read/refusals.h"
#include "audit/read/view.h"
#include "base/encoding.h"
#include "cli/learn/paths.h"

enum { METHOD_BYTES = 24, DRAFT_NAMES = 2 * DRAFT_ORIGINS };
enum { NAME_LOOKED_UP, NAME_CONTACTED }; /* The sums of a row of `names`. */

struct method_paths {
    char name[METHOD_BYTES];
    struct path_set paths;
};

/* A scheme, a host and a port. A tunnel's has no methods. */
struct origin {
    struct table_entry entry;
    struct method_paths *methods;
    size_t method_count;
    char text[];
};

struct draft {
    const struct known_presets *presets;
    preset_set used_presets;
    struct table by_text;
    struct origin *origins[DRAFT_ORIGINS];
    size_t origin_count;
    struct tally names, secrets, left_out;
    struct refusals refusals;
};

struct draft *draft_new(const struct known_presets *presets)
{
    struct draft *draft = must_calloc(1, sizeof *draft);
    draft->presets = presets;
    draft->names.max_rows = DRAFT_NAMES;
    draft->secrets.max_rows = draft->left_out.max_rows = DRAFT_NOTES;
    draft->refusals = (struct refusals)REFUSALS_INIT;
    return draft;
}

static void note(struct tally *notes, struct slice first, const char *between, struct slice second)
{
    AUTO_BUF struct buf text = {0};
    view_ascii(&text, first);
    buf_add_text(&text, between);
    view_ascii(&text, second);
    tally_row(notes, buf_slice(&text))->sums[0]++;
}

static struct origin *origin_of(struct draft *draft, const struct url *url)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s://", scheme_name(url->scheme));
    url_write_authority(url, &text);
    struct table_entry *entry = table_find(&draft->by_text, buf_slice(&text));
    if (entry)
        return CONTAINER_OF(entry, struct origin, entry);
    if (draft->origin_count == DRAFT_ORIGINS || text.failed)
        return NULL;

    struct origin *origin = must_calloc(1, sizeof *origin + text.len + 1);
    memcpy(origin->text, buf_text(&text), text.len);
    if (!table_add(&draft->by_text, &origin->entry, slice_of(origin->text)))
        must_have(NULL);
    return draft->origins[draft->origin_count++] = origin;
}

static bool is_plain_method(struct slice method)
{
    for (size_t i = 0; i < method.len; i++) {
        bool joins = i > 0 && (method.at[i] == '-' || method.at[i] == '_'); /* As in M-SEARCH. */
        if (!joins && (method.at[i] < 'A' || method.at[i] > 'Z'))
            return false;
    }
    return method.len && method.len < METHOD_BYTES;
}

/* Each method has patterns of its own, so that GETs never broaden a POST rule. */
static struct path_set *paths_of(struct origin *origin, struct slice method)
{
    for (size_t i = 0; i < origin->method_count; i++)
        if (slice_equal(slice_of(origin->methods[i].name), method))
            return &origin->methods[i].paths;
    if (origin->method_count == DRAFT_METHODS)
        return NULL;
    origin->methods =
        must_have(reallocarray(origin->methods, origin->method_count + 1, sizeof *origin->methods));
    struct method_paths *added = &origin->methods[origin->method_count++];
    *added = (struct method_paths){0};
    memcpy(added->name, method.at, method.len);
    return &added->paths;
}

static bool learn_request(struct draft *draft, struct slice method, struct slice url_text)
{
    struct url url;
    if (!url_parse(url_text, &url) || (url.scheme != SCHEME_HTTP && url.scheme != SCHEME_HTTPS) ||
        !is_plain_method(method))
        return false;
    if (slice_equal(host_slice(&url.host), SLICE(SELF_HOST)) ||
        known_presets_cover(draft->presets, &draft->used_presets,
                            &(struct policy_query){&url, method}))
        return true;
    struct origin *origin = origin_of(draft, &url);
    struct path_set *paths = origin ? paths_of(origin, method) : NULL;
    return paths && path_set_add(paths, url.path);
}

static void add_request(struct draft *draft, const struct audit_event *event)
{
    struct slice method = event_text(event, "method"), url = event_text(event, "url");
    url = slice_first(url, slice_find_byte(url, '?'));
    if (!learn_request(draft, method, url))
        note(&draft->left_out, method, " ", url);

    json_auto_t *json = event_value(event, "secrets").kind == VALUE_LIST ? event_json(event) : NULL;
    const json_t *secrets = json_object_get(json, "secrets");
    struct host host;
    for (size_t i = 0; i < json_array_size(secrets) && event_host(event, &host); i++)
        note(&draft->secrets, json_slice(json_array_get(secrets, i)), " to ", host_slice(&host));
}

static void add_tunnel(struct draft *draft, const struct audit_event *event)
{
    struct slice protocol = event_text(event, "protocol"), to = event_text(event, "destination");
    struct url url = {.scheme = slice_equal(protocol, SLICE("tls")) ? SCHEME_TLS : SCHEME_TCP};
    if (!authority_parse(to, 0, &url.host, &url.port) || !origin_of(draft, &url))
        note(&draft->left_out, SLICE("connection to"), " ", to);
}

void draft_add(struct draft *draft, const struct audit_event *event)
{
    refusals_add(&draft->refusals, event);
    bool is_request = event->type == EVENT_HTTP || event->type == EVENT_HTTP_OPEN;
    bool is_tunnel = event->type == EVENT_TCP || event->type == EVENT_TCP_OPEN;
    bool is_lookup = event->type == EVENT_DNS && event->allowed && !event_is_optional_lookup(event);

    struct host host;
    if ((is_request || is_tunnel || is_lookup) && event_host(event, &host))
        tally_row(&draft->names, host_slice(&host))
            ->sums[is_lookup ? NAME_LOOKED_UP : NAME_CONTACTED]++;
    if (is_request && event->allowed)
        add_request(draft, event);
    if (is_tunnel && event->allowed)
        add_tunnel(draft, event);
}

/* A rule is printable ASCII that begins with a letter, and has no space but after its methods. */
static void write_rule(struct draft *draft, struct buf *rule, struct buf *yaml)
{
    const char *text = buf_text(rule);
    if (!known_presets_accept(draft->presets, draft->used_presets, text)) {
        note(&draft->left_out, buf_slice(rule), "", SLICE(""));
        return;
    }
    buf_add_text(yaml, "  - ");
    if (slice_ends(buf_slice(rule), SLICE(":")) || strpbrk(text, "\\\"'#[]{}"))
        json_quote(yaml, buf_slice(rule));
    else
        buf_add_text(yaml, text);
    buf_add_byte(yaml, '\n');
}

struct grant {
    const char *pattern, *method;
};

static int by_pattern(const void *left, const void *right)
{
    const struct grant *a = left, *b = right;
    int order = strcmp(a->pattern, b->pattern);
    return order ? order : strcmp(a->method, b->method);
}

static void write_requests(struct draft *draft, const struct origin *origin, struct buf *yaml)
{
    struct grant grants[DRAFT_METHODS * PATH_PATTERNS];
    size_t count = 0;
    for (size_t m = 0; m < origin->method_count; m++) {
        const struct method_paths *method = &origin->methods[m];
        for (size_t p = 0; p < method->paths.count; p++)
            grants[count++] = (struct grant){method->paths.patterns[p], method->name};
    }
    qsort(grants, count, sizeof *grants, by_pattern);

    AUTO_BUF struct buf rule = {0};
    for (size_t i = 0; i < count; i++) {
        buf_add_text(&rule, grants[i].method);
        if (i + 1 < count && strcmp(grants[i].pattern, grants[i + 1].pattern) == 0) {
            buf_add_byte(&rule, ',');
            continue;
        }
        buf_printf(&rule, " %s%s", origin->text, grants[i].pattern);
        write_rule(draft, &rule, yaml);
        buf_truncate(&rule, 0);
    }
}

static int by_text(const void *left, const void *right)
{
    return strcmp((*(struct origin *const *)left)->text, (*(struct origin *const *)right)->text);
}

static void write_allows(struct draft *draft, struct buf *yaml)
{
    AUTO_BUF struct buf rules = {0};
    for (size_t i = 0; i < draft->presets->count; i++)
        if (preset_set_has(draft->used_presets, i))
            buf_printf(&rules, "  - %s\n", draft->presets->items[i].name);

    qsort(draft->origins, draft->origin_count, sizeof *draft->origins, by_text);
    for (size_t i = 0; i < draft->origin_count; i++) {
        const struct origin *origin = draft->origins[i];
        if (slice_starts(slice_of(origin->text), SLICE("http"))) {
            write_requests(draft, origin, &rules);
            continue;
        }
        AUTO_BUF struct buf rule = {0};
        buf_add_text(&rule, origin->text);
        write_rule(draft, &rule, &rules);
    }
    buf_add_text(yaml, rules.len ? "allow:\n" : "allow: []\n");
    buf_add(yaml, buf_slice(&rules));
    yaml->failed |= rules.failed;
}

static void write_notes(const struct tally *notes, const char *heading, struct buf *yaml)
{
    if (notes->count)
        buf_printf(yaml, "\n# %s\n", heading);
    for (size_t i = 0; i < notes->count; i++)
        buf_printf(yaml, "#   %.*s\n", SLICE_ARG(notes->rows[i]->entry.key));
    if (notes->others.sums[0] > 0)
        buf_printf(yaml, "#   and %.0f more\n", notes->others.sums[0]);
}

static void write_unused_names(const struct draft *draft, struct buf *yaml)
{
    struct tally unused = {.max_rows = DRAFT_NOTES};
    for (size_t i = 0; i < draft->names.count; i++) {
        const struct tally_row *name = draft->names.rows[i];
        if (name->sums[NAME_CONTACTED] == 0)
            note(&unused, name->entry.key, "", SLICE(""));
    }
    write_notes(&unused, "Looked up but never contacted, and so not allowed:", yaml);
    tally_free(&unused);
}

void draft_write(struct draft *draft, struct buf *yaml)
{
    buf_add_text(yaml, "# Drafted by `yett learn`. Read it before you use it: it allows what the\n"
                       "# sandbox did, whether or not it should have.\n"
                       "version: 1\n\n");
    write_allows(draft, yaml);
    write_notes(&draft->secrets,
                "Secrets were sent. Copy their `secrets:` and `inject:` here:", yaml);
    write_unused_names(draft, yaml);
    write_notes(&draft->left_out,
                "Seen, but left out, since no narrow rule could be written:", yaml);
    if (draft->refusals.total > 0) {
        buf_add_text(yaml, "\n# Refused:\n");
        refusals_write(&draft->refusals, DRAFT_NOTES, "#   ", yaml);
    }
    if (yaml->failed)
        must_have(NULL);
}

void draft_free(struct draft *draft)
{
    for (size_t i = 0; i < draft->origin_count; i++) {
        struct origin *origin = draft->origins[i];
        for (size_t m = 0; m < origin->method_count; m++)
            path_set_free(&origin->methods[m].paths);
        free(origin->methods);
        free(origin);
    }
    table_free(&draft->by_text);
    tally_free(&draft->names);
    tally_free(&draft->secrets);
    tally_free(&draft->left_out);
    refusals_free(&draft->refusals);
    free(draft);
}
