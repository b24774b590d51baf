#include "base/url.h"

#include "base/encoding.h"

static const struct {
    const char *name;
    uint16_t port;
} schemes[] = {
    [SCHEME_HTTP] = {"http", 80},
    [SCHEME_HTTPS] = {"https", 443},
    [SCHEME_TCP] = {"tcp", 0},
    [SCHEME_TLS] = {"tls", 443},
};

const char *scheme_name(enum scheme scheme)
{
    return schemes[scheme].name;
}

uint16_t scheme_port(enum scheme scheme)
{
    return schemes[scheme].port;
}

bool scheme_parse(struct slice name, enum scheme *scheme)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (slice_equal_nocase(name, slice_of(schemes[i].name))) {
            *scheme = (enum scheme)i;
            return true;
        }
    return false;
}

void host_from_address(const struct address *address, struct host *host)
{
    host->len = (uint8_t)strlen(address_format(address, host->text));
    host->is_address = true;
}

/* As inet_aton and browsers read one: decimal, octal, or hexadecimal after 0x. */
static bool is_number(struct slice label)
{
    int base = slice_take_prefix(&label, SLICE("0x")) ? 16 : 10;
    for (size_t i = 0; i < label.len; i++) {
        int digit = hex_digit_value(label.at[i]);
        if (digit < 0 || digit >= base)
            return false;
    }
    return true;
}

static bool name_parse(struct slice text, struct host *host)
{
    if (text.len > HOST_MAX_BYTES)
        return false;
    size_t label_len = 0;
    for (size_t i = 0; i < text.len; i++) {
        char c = ascii_lower(text.at[i]);
        if (c == '.' && label_len)
            label_len = 0;
        else if (!(ascii_alnum(c) || c == '-' || c == '_') || ++label_len > LABEL_MAX_BYTES)
            return false;
        host->text[i] = c;
    }
    host->text[text.len] = '\0';
    host->len = (uint8_t)text.len;
    host->is_address = false;
    return label_len && !is_number(slice_after(host_slice(host), text.len - label_len));
}

bool host_parse(struct slice text, struct host *host)
{
    if (slice_ends(text, SLICE(".")))
        text.len--;
    if (name_parse(text, host))
        return true;
    struct address address;
    *host = (struct host){0};
    if (!address_parse(text, &address))
        return false;
    host_from_address(&address, host);
    return true;
}

bool authority_parse(struct slice text, uint16_t default_port, struct host *host, uint16_t *port)
{
    size_t host_len = slice_starts(text, SLICE("[")) ? slice_find_byte(text, ']') + 1
                                                     : slice_find_byte(text, ':');
    struct slice rest = slice_after(text, host_len);
    uint64_t number = default_port;
    if (rest.len && !slice_take_prefix(&rest, SLICE(":")))
        return false;
    /* RFC 3986 section 3.2.3: an empty port is the default. */
    if ((rest.len && !slice_to_u64(rest, &number)) || number == 0 || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return host_parse(slice_first(text, host_len), host);
}

static bool split_target(struct url *url, struct slice target)
{
    for (size_t i = 0; i < target.len; i++) {
        uint8_t c = (uint8_t)target.at[i];
        if (c <= ' ' || c == 0x7f || c == '#')
            return false;
    }
    url->path = slice_first(target, slice_find_byte(target, '?'));
    url->query = slice_after(target, url->path.len);
    return true;
}

bool url_set_target(struct url *url, struct slice target)
{
    return (slice_starts(target, SLICE("/")) || slice_equal(target, SLICE("*"))) &&
           split_target(url, target);
}

bool url_parse(struct slice text, struct url *url)
{
    struct slice name;
    if (!slice_take_until(&text, ':', &name) || !slice_take_prefix(&text, SLICE("//")))
        return false;
    if (slice_equal_nocase(name, SLICE("ws")))
        url->scheme = SCHEME_HTTP;
    else if (slice_equal_nocase(name, SLICE("wss")))
        url->scheme = SCHEME_HTTPS;
    else if (!scheme_parse(name, &url->scheme))
        return false;
    size_t authority_len = LESSER(slice_find_byte(text, '/'), slice_find_byte(text, '?'));
    if (!authority_parse(slice_first(text, authority_len), scheme_port(url->scheme), &url->host,
                         &url->port) ||
        !split_target(url, slice_after(text, authority_len)))
        return false;
    if (url->scheme == SCHEME_TCP || url->scheme == SCHEME_TLS) {
        bool bare = url->path.len <= 1 && !url->query.len;
        url->path.len = 0;
        return bare;
    }
    if (!url->path.len)
        url->path = SLICE("/");
    return true;
}

void url_write_authority(const struct url *url, struct buf *out)
{
    bool bracketed = url->host.is_address && slice_has_byte(host_slice(&url->host), ':');
    if (bracketed)
        buf_add_byte(out, '[');
    buf_add(out, host_slice(&url->host));
    if (bracketed)
        buf_add_byte(out, ']');
    if (url->port != scheme_port(url->scheme)) {
        buf_add_byte(out, ':');
        buf_add_decimal(out, url->port);
    }
}

void url_write(const struct url *url, struct buf *out)
{
    buf_add_text(out, scheme_name(url->scheme));
    buf_add(out, SLICE("://"));
    url_write_authority(url, out);
    /* RFC 9112 section 3.3: the URL of OPTIONS * has no path. */
    if (slice_starts(url->path, SLICE("/")))
        buf_add(out, url->path);
    buf_add(out, url->query);
}
