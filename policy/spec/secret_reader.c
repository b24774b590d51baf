#include "policy/spec/secret_reader.h"

#include "base/url.h"

const char *reader_printf(struct reader *reader, const char *format, ...)
{
    AUTO_BUF struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    const char *copy = text.failed ? NULL : arena_copy(reader->arena, buf_slice(&text)).at;
    if (!copy)
        problem_set(reader->problem, "out of memory");
    return copy;
}

static const struct node *respell(struct reader *reader, const struct node *key,
                                  const char *const *aliases)
{
    for (; aliases && *aliases; aliases += 2) {
        if (!slice_equal(key->text, slice_of(aliases[0])))
            continue;
        struct node *copy = READER_NEW(reader, struct node, 1);
        if (copy) {
            *copy = *key;
            copy->text = slice_of(aliases[1]);
        }
        return copy;
    }
    return key;
}

bool read_settings(struct reader *reader, const struct node *map, const char *const *known,
                   const char *const *aliases, const struct node **settings)
{
    if (!map || map->kind != NODE_MAP) {
        *settings = map;
        return read_map(reader, map, known);
    }
    struct node *copy = READER_NEW(reader, struct node, 1);
    const struct node **items = READER_NEW(reader, const struct node *, 2 * map->count + 1);
    if (!copy || !items)
        return false;
    *copy = *map;
    copy->items = items;
    copy->count = 0;
    for (size_t i = 0; i < map->count; i++) {
        const struct node *key = respell(reader, node_key(map, i), aliases);
        if (!key)
            return false;
        if (node_find_key(copy, key->text.at))
            return node_error(reader, key, "'%s' is given twice; keep one", key->text.at);
        items[2 * i] = key;
        items[2 * i + 1] = node_value(map, i);
        copy->count++;
    }
    *settings = copy;
    return read_map(reader, copy, known);
}

bool read_required_string(struct reader *reader, const struct node *map, const char *key,
                          const char **text)
{
    const struct node *value;
    return read_required(reader, map, key, &value) && read_string(reader, value, text);
}

bool secret_endpoint_safe(struct slice text)
{
    struct url url;
    struct address address;
    if (!url_parse(text, &url))
        return false;
    if (url.scheme != SCHEME_HTTP)
        return url.scheme == SCHEME_HTTPS;
    if (address_parse(host_slice(&url.host), &address))
        return address_is_loopback(&address);
    return slice_equal(host_slice(&url.host), SLICE("localhost"));
}

bool read_endpoint(struct reader *reader, const struct node *node, const char **url)
{
    struct slice text;
    if (!node)
        return true;
    if (!read_text(reader, node, &text))
        return false;
    if (!secret_endpoint_safe(text))
        return node_error(reader, node,
                          "a backend's address is an https:// URL with no login in it; "
                          "plain http:// is for loopback only");
    while (slice_ends(text, SLICE("/")))
        text.len--;
    *url = reader_printf(reader, "%.*s", SLICE_ARG(text));
    return *url != NULL;
}

/* The message does not quote the text, which may be a key that was pasted by mistake. */
bool read_variable(struct reader *reader, const struct node *node, const char **name)
{
    struct slice text;
    if (!read_text(reader, node, &text))
        return false;
    for (size_t i = 0; i < text.len; i++)
        if (!(ascii_alnum(text.at[i]) || text.at[i] == '_') || ascii_digit(text.at[0]))
            return node_error(reader, node,
                              "expected the name of a variable, such as API_KEY: letters, digits "
                              "and '_', with no '$' and not its value");
    *name = text.at;
    return true;
}

bool add_pair(struct reader *reader, struct secret_pairs *pairs, const char *name,
              const char *value)
{
    enum { MAX_PAIRS = 64 };
    if (!value)
        return true;
    if (pairs->count == MAX_PAIRS)
        return problem_set(reader->problem, "a secret has more than %d parameters", MAX_PAIRS);
    struct secret_pair *grown = READER_NEW(reader, struct secret_pair, pairs->count + 1);
    if (!grown)
        return false;
    for (size_t i = 0; i < pairs->count; i++)
        grown[i] = pairs->at[i];
    grown[pairs->count++] = (struct secret_pair){name, value};
    pairs->at = grown;
    return true;
}

bool read_pairs(struct reader *reader, const struct node *map, struct secret_pairs *pairs)
{
    if (!read_map(reader, map, NULL))
        return false;
    for (size_t i = 0; map && i < map->count; i++) {
        const char *name = node_key(map, i)->text.at, *value;
        if (!read_required_string(reader, map, name, &value) ||
            !add_pair(reader, pairs, name, value))
            return false;
    }
    return true;
}

bool secret_template_take(struct slice *rest, struct slice *literal, struct slice *reference)
{
    size_t at = slice_find(*rest, SLICE("${"));
    *literal = slice_first(*rest, at);
    *reference = (struct slice){0};
    if (at < rest->len && slice_ends(*literal, SLICE("$"))) {
        *rest = slice_after(*rest, at + 1);
        return true;
    }
    *rest = slice_after(*rest, at);
    if (!slice_take_prefix(rest, SLICE("${")))
        return true;
    if (!slice_take_until(rest, '}', reference))
        return false;
    *reference = slice_trim(*reference);
    return reference->len > 0;
}

/* FNV-1a. It only tells apart what a trusted author wrote, and unlike OpenSSL's digests it costs a
 * launch nothing. */
uint64_t secret_digest(uint64_t digest, struct slice bytes)
{
    static const uint64_t prime = 0x100000001b3U, basis = 0xcbf29ce484222325U;
    digest ^= basis;
    for (size_t i = 0; i < bytes.len; i++)
        digest = (digest ^ (uint8_t)bytes.at[i]) * prime;
    return (digest ^ bytes.len) * prime;
}
