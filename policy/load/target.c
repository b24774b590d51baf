#include "policy/load/target.h"

#include "policy/match/path.h"
#include "policy/preset.h"

enum { RULE_MAX_METHODS = 32 };

static const uint16_t EVERY_PATH[] = {SYMBOL_SEPARATOR, SYMBOL_ANY_DEPTH};

static bool has_any_of(struct slice text, const char *bytes)
{
    for (; *bytes; bytes++)
        if (slice_has_byte(text, *bytes))
            return true;
    return false;
}

static bool is_ascii(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((uint8_t)text.at[i] > 0x7f)
            return false;
    return true;
}

bool is_preset_name(struct slice text)
{
    text = slice_trim(text);
    return text.len && is_ascii(text) && !has_any_of(text, ".:/* \t");
}

bool is_known_method(struct slice method)
{
    struct slice known = SLICE("GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE PROPFIND "
                               "PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH LIST");
    while (known.len)
        if (slice_equal_nocase(slice_take_item(&known, ' '), method))
            return true;
    return false;
}

struct method_list {
    struct slice names[RULE_MAX_METHODS];
    size_t count;
    bool all;
};

/* In capitals it is a method, however odd. */
static bool names_preset(struct slice word)
{
    size_t index = preset_find(word);
    return index < preset_count() && slice_equal(word, preset_at(index).name);
}

static bool add_method(struct reader *reader, const struct node *at, struct slice name,
                       struct method_list *list)
{
    if (slice_equal(name, SLICE("*"))) {
        list->all = true;
        return true;
    }
    if (!field_name_valid(name) || has_any_of(name, ".*") || names_preset(name))
        return node_error(
            reader, at,
            "a rule is methods and then one URL; give each URL a rule of its own, and "
            "write a space in a URL as %%20");
    if (slice_equal_nocase(name, SLICE("any")) || slice_equal_nocase(name, SLICE("all")))
        return node_error(reader, at, "for every method, name none");
    if (slice_equal_nocase(name, SLICE("connect")))
        return node_error(reader, at, "CONNECT needs no rule; for a tunnel, write tcp://HOST:PORT");
    if (list->count == RULE_MAX_METHODS)
        return node_error(reader, at, "more than %d methods; for all, name none", RULE_MAX_METHODS);
    char *upper = READER_NEW(reader, char, name.len + 1);
    if (!upper)
        return false;
    for (size_t i = 0; i < name.len; i++)
        upper[i] = (char)(name.at[i] >= 'a' && name.at[i] <= 'z' ? name.at[i] - 32 : name.at[i]);
    list->names[list->count++] = (struct slice){upper, name.len};
    if (!is_known_method(name))
        node_warning(reader, at, "%s is not a usual method; check its spelling", upper);
    return true;
}

static bool add_methods(struct reader *reader, const struct node *at, struct slice text,
                        struct method_list *list)
{
    while (text.len) {
        size_t len = 0;
        while (len < text.len && !slice_has_byte(SLICE(",| \t\r\n"), text.at[len]))
            len++;
        if (len && !add_method(reader, at, slice_first(text, len), list))
            return false;
        text = slice_after(text, len + 1);
    }
    return true;
}

static bool read_methods(struct reader *reader, const struct node *url, struct slice prefix,
                         const struct node *key, struct compiled_rule *rule)
{
    struct method_list list;
    list.count = 0;
    list.all = false;
    if (prefix.len && key)
        return node_error(reader, key, "the methods are also given in 'url'; keep one of the two");
    if (!add_methods(reader, url, prefix, &list))
        return false;
    for (size_t i = 0; i < node_list_count(key); i++) {
        struct slice text = {0};
        const struct node *item = node_list_item(key, i);
        if (!read_text(reader, item, &text) || !add_methods(reader, item, text, &list))
            return false;
    }
    if ((key || prefix.len) && !list.count && !list.all)
        return node_error(reader, key ? key : url, "no method is named; for all, leave them out");
    if (list.all || !list.count)
        return true;
    struct slice *names = READER_NEW(reader, struct slice, list.count);
    if (!names)
        return false;
    rule->methods = memcpy(names, list.names, list.count * sizeof *names);
    rule->method_count = list.count;
    return true;
}

static bool is_digits(struct slice text)
{
    uint64_t number;
    return slice_to_u64(text, &number);
}

/* Checks a pattern's labels, and writes a name of the same shape with letters for the stars. */
static bool pattern_sample_name(struct reader *reader, const struct node *at, struct slice text,
                                char *name)
{
    bool has_word = false, has_number = false;
    for (struct slice rest = text; rest.len;) {
        bool first = rest.len == text.len;
        struct slice label = slice_take_item(&rest, '.');
        if (slice_equal(label, SLICE("*")) || (first && slice_equal(label, SLICE("**"))))
            continue;
        if (slice_has_byte(label, '*'))
            return node_error(reader, at,
                              "in a host, * is one whole label and ** may only come first; write "
                              "*.example.com or **.example.com");
        *(is_digits(label) ? &has_number : &has_word) = true;
    }
    if (has_number && !has_word)
        return node_error(reader, at, "a wildcard matches no IP address; name each address");
    if (!has_word && !slice_equal(text, SLICE("**")))
        return node_error(reader, at, "* is only one label; for every host, write https://**");
    for (size_t i = 0; i < text.len; i++)
        name[i] = text.at[i] == '*' ? 'x' : text.at[i];
    return true;
}

bool host_pattern_read(struct reader *reader, const struct node *at, struct slice text,
                       struct slice *pattern, enum host_kind *kind)
{
    if (!text.len)
        return node_error(reader, at, "the host is missing; name one, or write ** for every host");
    if (!is_ascii(text))
        return node_error(reader, at,
                          "the host holds a character that is not ASCII; write an international "
                          "name in its xn-- form, as `idn2 NAME` prints it");
    if (slice_starts(text, SLICE(".")))
        return node_error(reader, at,
                          "a host does not begin with a dot; for all names beneath it, "
                          "write \"**%.*s\"",
                          SLICE_ARG(text));
    char sample[HOST_MAX_BYTES + 1];
    bool wild = slice_has_byte(text, '*') && text.len <= sizeof sample;
    if (wild && !pattern_sample_name(reader, at, text, sample))
        return false;
    struct host host;
    if (!host_parse(wild ? (struct slice){sample, text.len} : text, &host))
        return node_error(
            reader, at, "'%.*s' is not a host; write a name such as example.com, or an IP address",
            SLICE_ARG(slice_first(text, HOST_MAX_BYTES)));
    for (size_t i = 0; wild && i < host.len; i++)
        host.text[i] = ascii_lower(text.at[i]);
    *pattern = arena_copy(reader->arena, host_slice(&host));
    if (wild)
        *kind = slice_equal(*pattern, SLICE("**")) ? HOST_EVERY : HOST_WILDCARD;
    else
        *kind = host.is_address ? HOST_ADDRESS : HOST_NAME;
    return pattern->len || reader_out_of_memory(reader);
}

static bool keep_symbols(struct reader *reader, struct symbols symbols, struct symbols *kept)
{
    uint16_t *copy = READER_NEW(reader, uint16_t, symbols.len);
    if (!copy)
        return false;
    *kept = (struct symbols){memcpy(copy, symbols.at, symbols.len * sizeof *copy), symbols.len};
    return true;
}

static bool take_scheme(struct reader *reader, const struct node *at, struct slice *rest,
                        struct compiled_rule *rule)
{
    static const uint8_t carried[] = {
        [SCHEME_HTTP] = SCHEME_BIT(SCHEME_HTTP),
        [SCHEME_HTTPS] = SCHEME_BIT(SCHEME_HTTPS),
        [SCHEME_TCP] = ALL_SCHEMES,
        [SCHEME_TLS] = SCHEME_BIT(SCHEME_TLS) | SCHEME_BIT(SCHEME_HTTPS),
    };
    enum scheme scheme = SCHEME_HTTPS;
    struct slice name = slice_first(*rest, slice_find(*rest, SLICE("://")));
    rule->names_scheme = name.len < rest->len && !has_any_of(name, "/?");
    if (rule->names_scheme) {
        *rest = slice_after(*rest, name.len + 3);
        if (slice_equal_nocase(name, SLICE("ws")))
            scheme = SCHEME_HTTP;
        else if (!slice_equal_nocase(name, SLICE("wss")) && !scheme_parse(name, &scheme))
            return node_error(reader, at,
                              "the scheme must be https, http, tls or tcp; for another protocol, "
                              "write tcp://HOST:PORT");
    }
    rule->scope.schemes = carried[scheme];
    rule->scope.port = scheme_port(scheme);
    return true;
}

/* The guard permits an address, or the host's loopback, that a rule names. */
static bool permit_named_host(struct reader *reader, struct slice host, struct compiled_rule *rule)
{
    struct slice named = host;
    if (slice_equal(host, SLICE(LOOPBACK_HOST)))
        named = SLICE("127.0.0.0/8 ::1");
    else if (rule->scope.host_kind != HOST_ADDRESS)
        return true;
    size_t count = rule->addresses.count;
    struct address_range *ranges = READER_NEW(reader, struct address_range, count + 2);
    if (!ranges)
        return false;
    for (size_t i = 0; i < count; i++)
        ranges[i] = rule->addresses.ranges[i];
    while (named.len)
        count += address_range_parse(slice_take_item(&named, ' '), &ranges[count]);
    rule->addresses = (struct address_list){ranges, count};
    return true;
}

static bool read_authority(struct reader *reader, const struct node *at, struct slice text,
                           struct compiled_rule *rule)
{
    struct address address;
    size_t host_len = slice_starts(text, SLICE("["))  ? slice_find_byte(text, ']') + 1
                      : address_parse(text, &address) ? text.len
                                                      : slice_find_byte(text, ':');
    struct slice port_text = slice_after(text, host_len), pattern = {0};
    rule->names_port = port_text.len > 0;
    uint64_t port = rule->scope.port;
    if (rule->names_port && (!slice_take_prefix(&port_text, SLICE(":")) ||
                             !slice_to_u64(port_text, &port) || !port || port > UINT16_MAX))
        return node_error(reader, at,
                          "the port must be a number from 1 to 65535, as in "
                          "https://example.com:8443; only a deny with no scheme or port covers "
                          "every port");
    rule->scope.port = (uint16_t)port;
    if (!host_pattern_read(reader, at, slice_first(text, host_len), &pattern,
                           &rule->scope.host_kind))
        return false;
    rule->host = pattern;
    /* A service on the host's loopback is seldom behind TLS. */
    if (!rule->names_scheme && rule->names_port && slice_equal(pattern, SLICE(LOOPBACK_HOST)))
        rule->scope.schemes = WEB_SCHEMES;
    uint16_t room[HOST_MAX_SYMBOLS];
    return keep_symbols(reader, host_symbols(pattern, room), &rule->scope.host) &&
           permit_named_host(reader, pattern, rule);
}

bool target_set_path(struct reader *reader, struct symbols path, struct compiled_rule *rule)
{
    enum {
        LOOSE_QUIRKS = SPLIT_AT_ESCAPED_SLASH | SPLIT_AT_BACKSLASH | SPLIT_AT_ESCAPED_BACKSLASH |
                       DROP_EMPTY_SEGMENTS | DROP_GIT_SUFFIX
    };
    uint16_t room[RULE_MAX_BYTES];
    struct symbols loose = path_reading(path, LOOSE_QUIRKS, room);
    rule->path = rule->loose_path = path;
    return symbols_equal(path, loose) || keep_symbols(reader, loose, &rule->loose_path);
}

/* These would load as plain text, and leave a deny that matches nothing. */
static bool check_path_text(struct reader *reader, const struct node *at, struct slice text,
                            enum rule_role role, const struct compiled_rule *rule)
{
    bool is_network = slice_ends(rule->host, SLICE(".0")) || slice_ends(rule->host, SLICE("::"));
    if (rule->scope.host_kind == HOST_ADDRESS && (is_network || !rule->names_scheme) &&
        is_digits(slice_after(text, 1)))
        return node_error(reader, at,
                          "a rule names one host, not a range; to let a name resolve "
                          "into a range, list it under 'addresses'");
    if (role == ROLE_DENY && slice_find(text, SLICE("${")) < text.len)
        return node_error(reader, at,
                          "a rule's URL takes no ${variable}; write the text itself, or * for any");
    if (has_any_of(text, "{}"))
        node_warning(reader, at,
                     "braces are plain text in a path; write * for any segment, or one rule for "
                     "each choice");
    else if (role == ROLE_DENY && has_any_of(text, ","))
        node_warning(
            reader, at,
            "the comma is part of the path; give each URL a rule of its own, or write %%2C");
    return true;
}

static bool read_path_pattern(struct reader *reader, const struct node *at, struct slice text,
                              enum rule_role role, struct compiled_rule *rule)
{
    bool is_root = slice_equal(text, SLICE("/"));
    bool is_tunnel = rule->scope.schemes & TUNNEL_SCHEMES;
    rule->whole_host = !text.len || slice_equal(text, SLICE("/**")) ||
                       (is_root && (role == ROLE_DENY || is_tunnel));
    if (is_tunnel && (!rule->whole_host || rule->method_count))
        return node_error(reader, at,
                          "a tunnel cannot be judged inside, so it takes no path or method; remove "
                          "that, or write https://");
    if (rule->whole_host) {
        rule->path = rule->loose_path = (struct symbols){EVERY_PATH, COUNT_OF(EVERY_PATH)};
        return true;
    }
    if (!check_path_text(reader, at, text, role, rule))
        return false;
    uint16_t room[RULE_MAX_BYTES], scratch[RULE_MAX_BYTES];
    struct symbols path;
    if (!path_pattern_symbols(text, room, &path))
        return node_error(reader, at,
                          "** stands alone between slashes; write /a/** or /**/*.zip, "
                          "or \\* for a star");
    if (path_has_dot_segment(path, 0, scratch))
        return node_error(reader, at, "the path has a '.' or '..' segment; write where it leads");
    if (is_root)
        node_warning(reader, at, "this allows only the root page; for the whole host, drop the /");
    return keep_symbols(reader, path, &path) && target_set_path(reader, path, rule);
}

static bool set_text(struct reader *reader, struct slice url, struct compiled_rule *rule)
{
    AUTO_BUF struct buf text = {0};
    for (size_t i = 0; i < rule->method_count; i++) {
        buf_add(&text, rule->methods[i]);
        buf_add_byte(&text, i + 1 < rule->method_count ? ',' : ' ');
    }
    if (text.len)
        buf_add(&text, url);
    rule->rule.text = text.len ? arena_copy(reader->arena, buf_slice(&text)) : url;
    return !(text.failed || reader->arena->failed) || reader_out_of_memory(reader);
}

/* What precedes the last run of white space. */
static struct slice take_method_prefix(struct slice *text)
{
    size_t start = text->len;
    while (start && (uint8_t)text->at[start - 1] > ' ')
        start--;
    struct slice prefix = slice_first(*text, start);
    *text = slice_after(*text, start);
    return prefix;
}

/* What comes along with text that is copied from a page, in UTF-8: a no-break space, a soft hyphen,
 * marks of no width, and curly double quotes. */
static bool has_pasted_formatting(struct slice text)
{
    if (is_ascii(text))
        return false;
    for (const char *const *mark = NAMES("\u00a0", "\u00ad", "\u200b", "\u200e", "\u200f", "\u2060",
                                         "\ufeff", "\u201c", "\u201d");
         *mark; mark++)
        if (slice_find(text, slice_of(*mark)) < text.len)
            return true;
    return false;
}

/* No message quotes the whole rule, which may hold a password or a signed query. */
bool target_read(struct reader *reader, const struct node *url, const struct node *methods,
                 enum rule_role role, struct compiled_rule *rule)
{
    struct slice text = {0};
    if (!read_text(reader, url, &text))
        return false;
    if (text.len > RULE_MAX_BYTES)
        return node_error(reader, url, "the rule is longer than %d bytes; end it with a wildcard",
                          RULE_MAX_BYTES);
    if (slice_starts(text, SLICE("-")))
        return node_error(reader, url,
                          "a rule does not begin with '-'; in a list, put a space after the dash");
    if (has_pasted_formatting(text))
        return node_error(reader, url,
                          "the rule holds an invisible character or a curly quote; type it afresh");
    struct slice prefix = take_method_prefix(&text), rest = text;
    if (prefix.len && is_preset_name(text) && !slice_has_byte(prefix, '/'))
        return node_error(reader, url,
                          "a preset stands alone, with no methods; give each preset or "
                          "URL a rule of its own");
    if (!read_methods(reader, url, prefix, methods, rule) || !take_scheme(reader, url, &rest, rule))
        return false;
    struct slice authority = slice_first(rest, slice_find_byte(rest, '/'));
    if (has_any_of(rest, "?#"))
        return node_error(
            reader, url,
            "a rule's URL takes no ?query or #fragment; to require a parameter, write "
            "{url: ..., query: {name: value}}");
    if (slice_has_byte(authority, '@'))
        return node_error(reader, url,
                          "a rule's URL takes no login; keep the password under secrets:, and send "
                          "it with inject: {basic: ...}");
    if (!read_authority(reader, url, authority, rule))
        return false;
    if (role == ROLE_ALLOW && rule->scope.port == ANY_PORT)
        return node_error(reader, url, "tcp:// has no usual port; add one, as in %s:22", text.at);
    return read_path_pattern(reader, url, slice_after(rest, authority.len), role, rule) &&
           set_text(reader, text, rule);
}
