#include "proxy/filter/inject/credentials.h"

#include "base/encoding.h"

struct slice target_split(struct slice target, struct slice *query)
{
    *query = target;
    return slice_take_item(query, '?');
}

bool query_item_named(struct slice item, struct slice name)
{
    struct slice sent = slice_take_item(&item, '=');
    if (!slice_has_byte(sent, '%'))
        return slice_equal_nocase(sent, name);
    AUTO_BUF struct buf plain = {0};
    percent_decode(&plain, sent);
    return plain.failed || slice_equal_nocase(buf_slice(&plain), name);
}

bool basic_decode(struct slice value, struct buf *login)
{
    return slice_starts_nocase(value, SLICE("Basic ")) &&
           base64_decode(login, slice_trim(slice_after(value, SLICE("Basic ").len)));
}

struct slice credentials_keep(struct exchange *x, struct buf *text)
{
    x->arena.sensitive = true;
    struct slice kept = arena_copy(&x->arena, buf_slice(text));
    x->arena.failed |= text->failed;
    buf_free(text);
    return kept;
}

void credentials_note(const struct injection *in, size_t text)
{
    const struct inject_text *spec = &in->spec->texts[text];
    for (size_t i = 0; i < spec->part_count; i++)
        if (spec->parts[i].is_secret)
            exchange_note_secret(in->x, in->spec->secrets[spec->parts[i].secret]->name);
}

enum fault credentials_set_field(const struct injection *in, struct slice name, struct slice value)
{
    struct field *field = http_field_set(&in->outgoing->fields, &in->x->arena, name, value);
    if (!field)
        return exchange_out_of_memory(in->x);
    field->sensitive = true;
    return FAULT_NONE;
}

void credentials_set_target(const struct injection *in, struct buf *target)
{
    in->outgoing->target = credentials_keep(in->x, target);
    in->outgoing->sensitive_target = true;
}

static bool sent_placeholder_as_bearer(const struct injection *in)
{
    struct slice sent = http_field_value(&in->x->request->fields, SLICE("Authorization"));
    return in->spec->secret_count && slice_starts_nocase(sent, SLICE("Bearer ")) &&
           slice_ends(sent, slice_of(in->spec->secrets[0]->placeholder));
}

/* For a service that takes API keys in one header and tokens in another, and refuses both at once.
 */
static enum fault write_key_or_bearer(const struct injection *in, struct slice name,
                                      struct slice value)
{
    bool as_bearer = slice_starts(value, in->spec->bearer_prefix) || sent_placeholder_as_bearer(in);
    http_field_remove(&in->outgoing->fields, as_bearer ? name : SLICE("Authorization"));
    if (!as_bearer)
        return credentials_set_field(in, name, value);
    struct buf text = {.sensitive = true};
    buf_add(&text, SLICE("Bearer "));
    buf_add(&text, value);
    return credentials_set_field(in, SLICE("Authorization"), credentials_keep(in->x, &text));
}

/* The other parameters keep their bytes and their order. */
static void write_parameter(const struct injection *in, struct slice name, struct slice value)
{
    struct buf target = {.sensitive = true};
    struct slice query;
    buf_add(&target, target_split(in->outgoing->target, &query));
    buf_add_byte(&target, '?');
    while (query.len) {
        struct slice item = slice_take_item(&query, '&');
        if (query_item_named(item, name))
            continue;
        buf_add(&target, item);
        buf_add_byte(&target, '&');
    }
    percent_encode(&target, name);
    buf_add_byte(&target, '=');
    buf_add(&target, value);
    credentials_set_target(in, &target);
}

enum fault credentials_write(const struct injection *in)
{
    for (size_t i = 0; i < in->spec->text_count; i++) {
        const struct inject_text *text = &in->spec->texts[i];
        if (in->spec->bearer_prefix.len)
            TRY(write_key_or_bearer(in, text->name, in->texts[i]));
        else if (text->place == INJECT_HEADER || text->place == INJECT_BASIC)
            TRY(credentials_set_field(in, text->name, in->texts[i]));
        else if (text->place == INJECT_QUERY && slice_starts(in->outgoing->target, SLICE("/")))
            write_parameter(in, text->name, in->texts[i]);
        else
            continue;
        credentials_note(in, i);
    }
    return FAULT_NONE;
}
