/* `graphql`: limits the operations that a request runs. The document comes in the URL, in a JSON
 * object, in a list of those, or as an application/graphql body. Servers have many private ways to
 * name a stored document, so any parameter beyond the standard four is refused. */
#include "base/encoding.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/graphql/document.h"
#include "proxy/filter/json_walk.h"
#include "proxy/filter/request.h"

enum { GRAPHQL_MAX_BATCH = 64, SHOWN_NAME_BYTES = 128 };

enum parameter { QUERY, OPERATION_NAME, VARIABLES, EXTENSIONS, PARAMETERS };

static const char *const parameter_names[] = {"query", "operationName", "variables", "extensions"};

/* Decoded. The variables and extensions are JSON. */
struct parameters {
    struct slice values[PARAMETERS];
    bool present[PARAMETERS];
    struct buf rooms[PARAMETERS];
};

static void parameters_free(struct parameters *parameters)
{
    for (size_t i = 0; i < PARAMETERS; i++)
        buf_free(&parameters->rooms[i]);
}

#define AUTO_PARAMETERS CLEANUP(parameters_free)

static enum fault refuse_unjudged(struct exchange *x, const char *why)
{
    exchange_refuse(x, FAULT_GRAPHQL_REFUSED, "yett cannot tell what this request would run: %s",
                    why);
    return exchange_hint(x, "turn persisted queries off, and send the document as `query`, with no "
                            "parameters but operationName, variables and extensions, each once");
}

static enum fault claim_parameter(struct exchange *x, struct parameters *parameters,
                                  struct slice name, enum parameter *which)
{
    *which = QUERY;
    while (*which < PARAMETERS && !slice_equal(name, slice_of(parameter_names[*which])))
        ++*which;
    if (*which == PARAMETERS)
        return refuse_unjudged(x, "it has a parameter that may name a persisted query");
    if (parameters->present[*which])
        return refuse_unjudged(x, "it repeats a parameter");
    parameters->present[*which] = true;
    return FAULT_NONE;
}

static enum fault read_url(struct exchange *x, struct parameters *parameters)
{
    if (slice_has_byte(x->url.query, ';'))
        return refuse_unjudged(x, "some servers would split its URL at the ';'");
    for (struct slice query = slice_after(x->url.query, 1); query.len;) {
        struct slice item = slice_take_item(&query, '&');
        enum parameter which;
        if (!item.len)
            continue;
        TRY(claim_parameter(x, parameters, slice_take_item(&item, '='), &which));
        request_form_decode(&parameters->rooms[which], item);
        parameters->values[which] = buf_slice(&parameters->rooms[which]);
    }
    struct slice *extensions = &parameters->values[EXTENSIONS];
    *extensions = slice_trim(*extensions);
    if (extensions->len && !json_is_well_formed(*extensions))
        return refuse_unjudged(x, "its extensions are not JSON");
    return FAULT_NONE;
}

static enum fault read_object(struct exchange *x, struct slice object,
                              struct parameters *parameters)
{
    if (!json_spells_object(object))
        return request_unreadable(x, "graphql", "is not a JSON object or a list of them");
    AUTO_BUF struct buf room = {0};
    struct json_item item;
    for (struct json_cursor cursor = json_enter(object); json_next(&cursor, &item);) {
        enum parameter which;
        TRY(claim_parameter(x, parameters, json_unquote(item.key, &room), &which));
        if (which == VARIABLES || which == EXTENSIONS)
            parameters->values[which] = item.value;
        else if (json_spells_string(item.value))
            parameters->values[which] = json_unquote(item.value, &parameters->rooms[which]);
        else if (!slice_equal(item.value, SLICE("null")))
            return refuse_unjudged(x, "its query or operationName is not a string");
    }
    return FAULT_NONE;
}

/* A server may run the stored document even when the request also brings one. */
static enum fault check_extensions(struct exchange *x, struct slice extensions)
{
    if (!extensions.len || slice_equal(extensions, SLICE("null")))
        return FAULT_NONE;
    if (!json_spells_object(extensions))
        return refuse_unjudged(x, "its extensions are not an object");
    AUTO_BUF struct buf room = {0};
    struct json_item item;
    for (struct json_cursor cursor = json_enter(extensions); json_next(&cursor, &item);) {
        struct slice key = json_unquote(item.key, &room);
        if (slice_starts_nocase(key, SLICE("persisted")) ||
            json_name_resembles(key, SLICE("persistedQuery")) ||
            json_name_resembles(key, SLICE("operationId")) ||
            json_name_resembles(key, SLICE("documentId")))
            return refuse_unjudged(x, "it names a persisted query");
    }
    return room.failed ? exchange_out_of_memory(x) : FAULT_NONE;
}

static enum fault hint_addition(struct exchange *x, struct slice name, const char *key)
{
    const struct rule *rule = x->decision.graphql;
    if (rule->graphql)
        return exchange_hint(x, "add %.*s to `graphql.%s` on the rule '%s'", SLICE_ARG(name), key,
                             rule->text.at);
    bool is_kind = strcmp(key, "operations") == 0;
    return exchange_hint(x,
                         "the preset %s only reads; give it `graphql: {operations: [query%s%.*s]}`,"
                         " or `write: true`",
                         rule->preset.at, is_kind ? ", " : "], mutations: [", SLICE_ARG(name));
}

static enum fault judge_operation(struct exchange *x, const struct graphql_operation *operation)
{
    const struct rule *rule = x->decision.graphql;
    const struct graphql_spec *spec = rule->graphql ? rule->graphql : rule->default_graphql;
    bool permitted = spec->permits[operation->kind];
    if (operation->kind == GRAPHQL_MUTATION && (!permitted || spec->mutations.count)) {
        for (const struct graphql_name *field = operation->fields; field; field = field->next) {
            /* Some clients add __typename everywhere, and it changes nothing. */
            if (slice_equal(field->text, SLICE("__typename")) ||
                name_list_has(&spec->mutations, field->text))
                continue;
            struct slice name = slice_first(field->text, SHOWN_NAME_BYTES);
            exchange_refuse(x, FAULT_GRAPHQL_REFUSED, "the mutation '%.*s' is not permitted",
                            SLICE_ARG(name));
            return hint_addition(x, name, "mutations");
        }
    }
    if (permitted)
        return FAULT_NONE;
    const char *kind = graphql_kind_name(operation->kind);
    exchange_refuse(x, FAULT_GRAPHQL_REFUSED, "no %s is permitted", kind);
    return hint_addition(x, slice_of(kind), "operations");
}

static enum fault judge_parameters(struct exchange *x, const struct parameters *parameters)
{
    for (size_t i = 0; i < PARAMETERS; i++)
        if (parameters->rooms[i].failed)
            return exchange_out_of_memory(x);
    TRY(check_extensions(x, parameters->values[EXTENSIONS]));
    if (!parameters->values[QUERY].len)
        return refuse_unjudged(x, "it has no query");
    AUTO_ARENA struct arena arena = {0};
    struct graphql_operation operation;
    const char *error = graphql_select(&arena, parameters->values[QUERY],
                                       parameters->values[OPERATION_NAME], &operation);
    if (arena.failed)
        return exchange_out_of_memory(x);
    if (!error)
        return judge_operation(x, &operation);
    exchange_refuse(x, FAULT_GRAPHQL_REFUSED,
                    "yett cannot tell what this request would run: its document %s", error);
    return exchange_hint(x, "correct the document, or take `graphql` off the rule");
}

/* Some clients repeat the name in the URL, for the server's log. */
static enum fault judge_object(struct exchange *x, struct slice object,
                               const struct parameters *url)
{
    AUTO_PARAMETERS struct parameters body = {0};
    TRY(read_object(x, object, &body));
    if (url->present[OPERATION_NAME] &&
        !slice_equal(url->values[OPERATION_NAME], body.values[OPERATION_NAME]))
        return refuse_unjudged(x, "its URL and its body differ in operationName");
    return judge_parameters(x, &body);
}

static enum fault judge_json(struct exchange *x, struct slice body, const struct parameters *url)
{
    TRY(request_check_json(x, "graphql", body));
    /* GitHub's examples use `curl -d`, which labels JSON as a form. It has no field without '='. */
    if (!request_is_labelled_json(x->request) && slice_has_byte(body, '='))
        return request_unreadable(x, "graphql", "is not labelled as application/json");
    body = slice_trim(body);
    if (!json_spells_array(body))
        return judge_object(x, body, url);
    size_t count = 0;
    struct json_item item;
    for (struct json_cursor cursor = json_enter(body); json_next(&cursor, &item);) {
        if (++count > GRAPHQL_MAX_BATCH)
            return request_unreadable(x, "graphql", "holds too many operations");
        TRY(judge_object(x, item.value, url));
    }
    return count ? FAULT_NONE : refuse_unjudged(x, "it has no query");
}

static enum fault judge_request(struct exchange *x)
{
    AUTO_PARAMETERS struct parameters url = {0};
    TRY(read_url(x, &url));
    if (!x->held.len)
        return judge_parameters(x, &url);
    if (url.present[QUERY] || url.present[EXTENSIONS])
        return refuse_unjudged(x, "it has a body, and a query or extensions in its URL too");
    AUTO_BUF struct buf storage = {0};
    struct slice body;
    TRY(request_body(x, "graphql", &storage, &body));
    if (!slice_equal_nocase(request_media_type(x->request), SLICE("application/graphql")))
        return judge_json(x, body, &url);
    url.values[QUERY] = body;
    return judge_parameters(x, &url);
}

/* The usual members, and beside them those that GraphQL clients and `gh` show. */
static void write_refusal(struct exchange *x)
{
    struct reply *reply = &x->reply;
    struct slice message = arena_printf(&x->arena, "yett: %.*s; %.*s", SLICE_ARG(reply->reason),
                                        SLICE_ARG(reply->hint));
    AUTO_BUF struct buf body = {0};
    buf_printf(&body, "{\"error\": \"%s\", \"reason\": ", fault_name(reply->fault));
    json_quote(&body, reply->reason);
    buf_add_text(&body, ", \"hint\": ");
    json_quote(&body, reply->hint);
    buf_add_text(&body, ", \"errors\": [{\"message\": ");
    json_quote(&body, message);
    buf_add_text(&body, "}]}\n");
    if (body.failed)
        return;
    reply->content_type = SLICE("application/json");
    reply->body = arena_copy(&x->arena, buf_slice(&body));
}

static void *graphql_open(struct exchange *x)
{
    return x->decision.graphql ? x : NULL;
}

static enum step graphql_inspect(UNUSED void *state, struct exchange *x)
{
    if (x->request->upgrade.len) /* The rule says `websocket: true`. */
        return STEP_NEXT;
    if (request_has_body(x->request) && !x->held_whole)
        return STEP_MORE;
    enum fault fault = judge_request(x);
    if (fault == FAULT_GRAPHQL_REFUSED)
        write_refusal(x);
    return fault == FAULT_NONE ? STEP_NEXT : STEP_STOP;
}

const struct filter graphql_filter = {
    .open = graphql_open,
    .inspect = graphql_inspect,
    .policy_replaced = filter_keeps_no_policy,
};
