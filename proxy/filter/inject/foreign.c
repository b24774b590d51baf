/* `foreign_keys: deny`. On an allowed host, a key of the sandbox's own would let it send data to
 * someone else's account. So wherever a key could stand, only a placeholder may. */
#include "proxy/filter/inject/credentials.h"

#include "base/encoding.h"

/* A name that holds one of these, once all but its letters and digits are dropped, is a key's. */
static const char *const key_words[] = {
    "authorization", "apikey",          "apitoken",      "authtoken",
    "authkey",       "accesstoken",     "accesskey",     "privatetoken",
    "jobtoken",      "deploytoken",     "vaulttoken",    "clientsecret",
    "securitytoken", "subscriptionkey", "amzcredential", "googcredential",
};
static const char *const key_headers[] = {"token", "xtoken"};
static const char *const key_parameters[] = {"key", "token", "auth", "sig", "password"};

static bool is_key_name(struct slice name, const char *const *whole, size_t whole_count)
{
    enum { NAME_BYTES = 128 };
    char letters[NAME_BYTES];
    struct slice normalized = {letters, 0};
    for (size_t i = 0; i < name.len && normalized.len < sizeof letters; i++)
        if (ascii_alnum(name.at[i]))
            letters[normalized.len++] = ascii_lower(name.at[i]);
    for (size_t i = 0; i < COUNT_OF(key_words); i++)
        if (slice_find(normalized, slice_of(key_words[i])) < normalized.len)
            return true;
    for (size_t i = 0; i < whole_count; i++)
        if (slice_equal(normalized, slice_of(whole[i])))
            return true;
    return false;
}

/* A header that the rule fills with a constant, such as a version, is no key's place. */
static bool rule_puts_secret_in(const struct inject_spec *spec, enum inject_place place,
                                struct slice name)
{
    for (size_t i = 0; i < spec->text_count; i++) {
        const struct inject_text *text = &spec->texts[i];
        for (size_t k = 0; text->place == place && k < text->part_count; k++)
            if (text->parts[k].is_secret && slice_equal_nocase(text->name, name))
                return true;
    }
    for (size_t i = 0; place == INJECT_HEADER && i < spec->swap_header_count; i++)
        if (slice_equal_nocase(spec->swap_headers[i], name))
            return true;
    return false;
}

static bool is_placeholder(const struct inject_spec *spec, struct slice text)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (slice_equal(text, slice_of(spec->secrets[i]->placeholder)))
            return true;
    return false;
}

/* Services that take the key as the user name pair it with no password, or a customary one. */
static bool is_own_login(const struct inject_spec *spec, struct slice password)
{
    struct slice user = slice_take_item(&password, ':');
    bool no_password = password.len <= 1 || slice_equal(password, SLICE("x-oauth-basic"));
    return is_placeholder(spec, password) || (no_password && is_placeholder(spec, user));
}

static bool is_own_value(const struct inject_spec *spec, struct slice value)
{
    AUTO_BUF struct buf login = {0};
    if (value.len == 0 || is_placeholder(spec, value))
        return true;
    if (basic_decode(value, &login))
        return is_own_login(spec, buf_slice(&login));
    struct slice scheme = slice_take_item(&value, ' ');
    if (spec->sigv4 && slice_equal(scheme, SLICE("AWS4-HMAC-SHA256")))
        return true; /* The signature is replaced, whoever made it. */
    enum { SCHEME_BYTES = 16 };
    return scheme.len <= SCHEME_BYTES && is_placeholder(spec, slice_trim(value));
}

static enum fault refuse(struct exchange *x, const char *place, struct slice name)
{
    enum { QUOTED_NAME_BYTES = 64 };
    exchange_refuse(x, FAULT_FOREIGN_KEY, "the request brings a key of its own, in the %s %.*s",
                    place, SLICE_ARG(slice_first(name, QUOTED_NAME_BYTES)));
    return exchange_hint(x, "send the placeholder there or leave it out; "
                            "'foreign_keys: allow' on the rule would permit it");
}

enum fault credentials_check_own(struct exchange *x, const struct inject_spec *spec)
{
    /* A cookie may be a login too. But clients send back a CDN's unasked, so it is not refused. */
    http_field_remove(&x->request->fields, SLICE("Cookie"));
    for (size_t i = 0; i < x->request->fields.count; i++) {
        const struct field *field = &x->request->fields.at[i];
        bool replaced =
            spec->sigv4 && slice_equal_nocase(field->name, SLICE("X-Amz-Security-Token"));
        bool holds_key = is_key_name(field->name, key_headers, COUNT_OF(key_headers)) ||
                         rule_puts_secret_in(spec, INJECT_HEADER, field->name);
        if (holds_key && !replaced && !is_own_value(spec, field->value))
            return refuse(x, "header", field->name);
    }
    for (struct slice query = slice_after(x->url.query, 1); query.len;) {
        /* Some servers also split a query at ';'. */
        for (struct slice items = slice_take_item(&query, '&'); items.len;) {
            struct slice value = slice_take_item(&items, ';');
            AUTO_BUF struct buf name = {0};
            percent_decode(&name, slice_take_item(&value, '='));
            bool holds_key =
                name.failed ||
                is_key_name(buf_slice(&name), key_parameters, COUNT_OF(key_parameters)) ||
                rule_puts_secret_in(spec, INJECT_QUERY, buf_slice(&name));
            if (holds_key && value.len && !is_placeholder(spec, value))
                return refuse(x, "parameter", buf_slice(&name));
        }
    }
    return FAULT_NONE;
}
