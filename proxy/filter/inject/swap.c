/* Replaces placeholders where the client put them. A body is never touched. */
#include "proxy/filter/inject/credentials.h"

#include "base/encoding.h"

struct swapper {
    const struct injection *in;
    unsigned count; /* Past SWAPS_PER_REQUEST nothing more is replaced. */
};

/* Where the first placeholder begins, or text.len. */
static size_t find_placeholder(const struct inject_spec *spec, struct slice text, size_t *which)
{
    size_t first = text.len;
    for (size_t i = 0; i < spec->text_count; i++) {
        if (spec->texts[i].place != INJECT_SWAP || text.len < spec->texts[i].name.len)
            continue;
        size_t at = slice_find(text, spec->texts[i].name);
        if (at < first) {
            first = at;
            *which = i;
        }
    }
    return first;
}

/* Appends the text with its placeholders replaced. With none, appends nothing and returns false. */
static bool swap_text(struct swapper *s, struct slice text,
                      void (*write)(struct buf *, struct slice), struct buf *out)
{
    const struct inject_spec *spec = s->in->spec;
    bool swapped = false;
    size_t which = 0, at;
    while ((at = find_placeholder(spec, text, &which)) < text.len &&
           ++s->count <= SWAPS_PER_REQUEST) {
        buf_add(out, slice_first(text, at));
        write(out, s->in->texts[which]);
        credentials_note(s->in, which);
        text = slice_after(text, at + spec->texts[which].name.len);
        swapped = true;
    }
    if (swapped)
        buf_add(out, text);
    return swapped;
}

static bool swap_in_basic(struct swapper *s, const struct field *field, struct buf *out)
{
    AUTO_BUF struct buf login = {0};
    AUTO_BUF struct buf swapped = {.sensitive = true};
    if (!basic_decode(field->value, &login) || !swap_text(s, buf_slice(&login), buf_add, &swapped))
        return false;
    buf_add(out, SLICE("Basic "));
    base64_encode(out, buf_slice(&swapped));
    out->failed |= swapped.failed;
    return true;
}

static bool is_swapped_header(const struct inject_spec *spec, struct slice name)
{
    for (size_t i = 0; i < spec->swap_header_count; i++)
        if (slice_equal_nocase(spec->swap_headers[i], name))
            return true;
    return spec->swap_header_count == 0;
}

static void swap_in_target(struct swapper *s)
{
    const struct injection *in = s->in;
    struct slice target = in->outgoing->target;
    struct slice path = slice_first(target, slice_find_byte(target, '?'));
    struct slice query = slice_after(target, path.len);
    AUTO_BUF struct buf text = {.sensitive = true};
    unsigned before = s->count;
    if (!in->spec->swap_in_path || !swap_text(s, path, percent_encode, &text))
        buf_add(&text, path);
    if (!in->spec->swap_in_query || !swap_text(s, query, percent_encode, &text))
        buf_add(&text, query);
    if (s->count > before)
        credentials_set_target(in, &text);
}

enum fault credentials_swap(const struct injection *in)
{
    struct swapper s = {in};
    for (size_t i = 0; i < in->outgoing->fields.count; i++) {
        struct field *field = &in->outgoing->fields.at[i];
        AUTO_BUF struct buf text = {.sensitive = true};
        if (is_swapped_header(in->spec, field->name) &&
            (swap_text(&s, field->value, buf_add, &text) || swap_in_basic(&s, field, &text))) {
            field->value = credentials_keep(in->x, &text);
            field->sensitive = true;
        }
    }
    if (in->spec->swap_in_path || in->spec->swap_in_query)
        swap_in_target(&s);
    if (s.count <= SWAPS_PER_REQUEST)
        return FAULT_NONE;
    exchange_refuse(in->x, FAULT_BAD_REQUEST, "the request has over %d placeholders",
                    SWAPS_PER_REQUEST);
    return exchange_hint(in->x, "send each placeholder once, where the key belongs");
}
