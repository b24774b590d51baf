/* `json`: requires values at JSON Pointers in a request's body. */
#include "policy/spec/content.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/json_walk.h"
#include "proxy/filter/request.h"

static void *json_open(struct exchange *x)
{
    return x->decision.json ? x : NULL;
}

/* Slack, Rails and others read one set of arguments from the URL and the body together. */
static enum fault check_query(struct exchange *x, const struct json_requirement *requirement)
{
    AUTO_BUF struct buf name = {0};
    for (struct slice query = slice_after(x->url.query, 1); query.len;) {
        for (struct slice item = slice_take_item(&query, '&'); item.len;) {
            struct slice part = slice_take_item(&item, ';');
            buf_truncate(&name, 0);
            request_form_decode(&name, slice_take_item(&part, '='));
            if (name.failed)
                return exchange_out_of_memory(x);
            /* "a[b]" and "a.b" set a member of "a", and some servers read "[a]" as "a". */
            struct slice whole = buf_slice(&name), rest = whole;
            slice_take_prefix(&rest, SLICE("["));
            struct slice root = slice_take_item(&rest, '[');
            root = slice_take_item(&root, ']');
            struct slice first = requirement->tokens[0];
            if (!slice_equal(whole, first) && !json_name_resembles(root, first) &&
                !json_name_resembles(slice_take_item(&root, '.'), first))
                continue;
            exchange_refuse(x, FAULT_JSON_REFUSED,
                            "the URL has a parameter that the origin might take for %s",
                            requirement->pointer.at);
            return exchange_hint(x, "send that value in the JSON body alone");
        }
    }
    return FAULT_NONE;
}

static struct slice item_at(struct slice array, struct slice token)
{
    uint64_t index;
    struct json_item item;
    /* RFC 6901 section 4: an index has no leading zero. */
    if (!slice_to_u64(token, &index) || (token.len > 1 && token.at[0] == '0'))
        return SLICE("");
    for (struct json_cursor cursor = json_enter(array); json_next(&cursor, &item); index--)
        if (index == 0)
            return item.value;
    return SLICE("");
}

/* Replaces the value with its member or item, or with nothing. */
static enum fault descend(struct exchange *x, struct slice *value, struct slice token)
{
    if (!json_spells_object(*value)) {
        *value = item_at(*value, token);
        return FAULT_NONE;
    }
    AUTO_BUF struct buf room = {0};
    struct json_cursor cursor = json_enter(*value);
    struct json_item item;
    *value = SLICE("");
    while (json_next(&cursor, &item)) {
        struct slice key = json_unquote(item.key, &room);
        bool same = slice_equal(key, token);
        if (same && value->len)
            return request_unreadable(x, "json", "repeats a key");
        if (same)
            *value = item.value;
        else if (json_name_resembles(key, token))
            return request_unreadable(x, "json", "spells a key in a way that parsers disagree on");
    }
    return room.failed ? exchange_out_of_memory(x) : FAULT_NONE;
}

static bool is_permitted(const struct json_requirement *requirement, struct slice value)
{
    if (!json_spells_string(value))
        return name_list_has(&requirement->literals, value);
    AUTO_BUF struct buf room = {0};
    struct slice text = json_unquote(value, &room);
    return !room.failed && !slice_has_byte(text, '\0') &&
           name_list_has(&requirement->strings, text);
}

/* The refusal never quotes the body, since it goes on record. */
static enum fault check_value(struct exchange *x, const struct json_requirement *requirement,
                              struct slice value)
{
    for (size_t i = 0; i < requirement->token_count; i++)
        TRY(descend(x, &value, requirement->tokens[i]));
    if (is_permitted(requirement, value))
        return FAULT_NONE;
    const char *pointer = requirement->pointer.at, *rule = x->decision.json->text.at;
    if (!value.len) {
        exchange_refuse(x, FAULT_JSON_REFUSED, "the body has no value at %s", pointer);
        return exchange_hint(x, "send one that `json` lists on the rule '%s'", rule);
    }
    exchange_refuse(x, FAULT_JSON_REFUSED, "the value at %s is not permitted", pointer);
    return exchange_hint(x, "add it under `json` on the rule '%s'%s", rule,
                         json_spells_string(value) && requirement->literals.count
                             ? ", in quotes, since it is a string"
                             : "");
}

static enum fault judge_body(struct exchange *x)
{
    const struct json_spec *spec = x->decision.json->json;
    if (!x->held.len)
        return check_value(x, &spec->requirements[0], SLICE(""));
    if (!request_is_labelled_json(x->request)) {
        exchange_refuse(x, FAULT_BODY_UNREADABLE,
                        "`json` must read this request's body, which is not labelled as JSON");
        return exchange_hint(x, "send JSON, with Content-Type: application/json");
    }
    AUTO_BUF struct buf storage = {0};
    struct slice body;
    TRY(request_body(x, "json", &storage, &body));
    TRY(request_check_json(x, "json", body));
    for (size_t i = 0; i < spec->count; i++) {
        TRY(check_query(x, &spec->requirements[i]));
        TRY(check_value(x, &spec->requirements[i], slice_trim(body)));
    }
    return FAULT_NONE;
}

static enum step json_inspect(UNUSED void *state, struct exchange *x)
{
    if (x->request->upgrade.len) /* The rule says `websocket: true`. */
        return STEP_NEXT;
    if (request_has_body(x->request) && !x->held_whole)
        return STEP_MORE;
    return judge_body(x) == FAULT_NONE ? STEP_NEXT : STEP_STOP;
}

const struct filter json_filter = {
    .open = json_open,
    .inspect = json_inspect,
    .policy_replaced = filter_keeps_no_policy,
};
