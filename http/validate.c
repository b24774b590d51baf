#include "http/validate.h"

#include "base/url.h"

enum hop_field {
    HOP_NONE,
    HOP_CONNECTION,
    HOP_CONTENT_LENGTH,
    HOP_HOST,
    HOP_TE,
    HOP_TRANSFER_ENCODING,
    HOP_UPGRADE,
    HOP_IGNORED,
};

struct connection_options {
    struct slice named[HTTP_CONNECTION_OPTIONS];
    size_t count; /* May pass the capacity, and then the message is refused. */
    bool upgrade;
};

/* The names all differ in length but two, so most fields are ruled out by one look. */
static enum hop_field hop_field_of(struct slice name)
{
    static const struct {
        struct slice name;
        enum hop_field kind;
    } by_length[] = {
        [2] = {SLICE_INIT("te"), HOP_TE},
        [4] = {SLICE_INIT("host"), HOP_HOST},
        [7] = {SLICE_INIT("upgrade"), HOP_UPGRADE},
        [10] = {SLICE_INIT("connection"), HOP_CONNECTION},
        [14] = {SLICE_INIT("content-length"), HOP_CONTENT_LENGTH},
        [16] = {SLICE_INIT("proxy-connection"), HOP_IGNORED},
        [17] = {SLICE_INIT("transfer-encoding"), HOP_TRANSFER_ENCODING},
    };
    if (name.len < COUNT_OF(by_length) && slice_equal_nocase(name, by_length[name.len].name))
        return by_length[name.len].kind;
    return slice_equal_nocase(name, SLICE("keep-alive")) ? HOP_IGNORED : HOP_NONE;
}

static void note_connection(struct slice list, struct hop_facts *facts,
                            struct connection_options *options)
{
    while (list.len) {
        struct slice option = slice_trim(slice_take_item(&list, ','));
        if (slice_equal_nocase(option, SLICE("keep-alive")))
            facts->keep_alive = true;
        else if (slice_equal_nocase(option, SLICE("close")))
            facts->close = true;
        else if (slice_equal_nocase(option, SLICE("upgrade")))
            options->upgrade = true;
        else if (option.len && options->count++ < HTTP_CONNECTION_OPTIONS)
            options->named[options->count - 1] = option;
    }
}

static void note_length(struct slice list, struct hop_facts *facts)
{
    for (bool more = true; more;) {
        more = slice_has_byte(list, ',');
        uint64_t length = 0;
        if (!slice_to_u64(slice_trim(slice_take_item(&list, ',')), &length) || length > INT64_MAX ||
            (facts->length_count && length != facts->length))
            facts->length_unusable = true;
        facts->length = length;
        facts->length_count++;
    }
}

static void note_coding(struct slice value, struct hop_facts *facts)
{
    bool first = facts->coding == CODING_NONE;
    if (first && slice_equal_nocase(value, SLICE("chunked")))
        facts->coding = CODING_CHUNKED;
    else if (first && slice_equal_nocase(value, SLICE("identity")))
        facts->coding = CODING_IDENTITY;
    else
        facts->coding = CODING_OTHER;
}

struct http_failure http_strip_hop_fields(struct http_fields *fields, struct hop_facts *facts)
{
    struct connection_options options;
    options.count = 0;
    options.upgrade = false;
    *facts = (struct hop_facts){0};

    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++) {
        struct slice value = fields->at[i].value;
        switch (hop_field_of(fields->at[i].name)) {
        case HOP_NONE:
            fields->at[kept++] = fields->at[i];
            break;
        case HOP_CONNECTION:
            note_connection(value, facts, &options);
            break;
        case HOP_CONTENT_LENGTH:
            note_length(value, facts);
            break;
        case HOP_HOST:
            facts->host = value;
            facts->host_count++;
            break;
        case HOP_TE:
            facts->accepts_trailers |= http_list_has(value, SLICE("trailers"));
            break;
        case HOP_TRANSFER_ENCODING:
            note_coding(value, facts);
            break;
        case HOP_UPGRADE:
            facts->upgrade = value;
            break;
        case HOP_IGNORED:
            break;
        }
    }
    fields->count = kept;

    if (options.count > HTTP_CONNECTION_OPTIONS)
        return HTTP_FAILED(HEAD_TOO_LARGE, "Connection names more than 32 fields");
    for (size_t i = 0; i < options.count; i++)
        http_field_remove(fields, options.named[i]);
    if (!options.upgrade) /* RFC 9110 section 7.8 */
        facts->upgrade = (struct slice){0};
    return HTTP_PASSED;
}

static bool host_agrees(const struct http_head *head, struct slice host_field)
{
    if (slice_equal(head->authority, host_field))
        return true;
    enum scheme scheme;
    uint16_t usual_port = scheme_parse(head->scheme, &scheme) ? scheme_port(scheme) : 0;
    struct host first, second;
    uint16_t first_port, second_port;
    /* Some clients leave the port out of a CONNECT's Host. */
    return authority_parse(head->authority, usual_port, &first, &first_port) &&
           authority_parse(host_field, head->scheme.len ? usual_port : first_port, &second,
                           &second_port) &&
           slice_equal(host_slice(&first), host_slice(&second)) && first_port == second_port;
}

static struct http_failure check_target(const struct http_head *head)
{
    if (head->target.len > HTTP_TARGET_BYTES)
        return HTTP_FAILED(URL_TOO_LONG, "the request target is longer than 32 KiB");
    if (slice_equal(head->method, SLICE("CONNECT")))
        return HTTP_PASSED;
    if (slice_equal(head->target, SLICE("*")) && slice_equal(head->method, SLICE("OPTIONS")))
        return HTTP_PASSED;
    if (!slice_starts(head->target, SLICE("/")))
        return HTTP_FAILED(BAD_URL, "the request target is neither a path nor an absolute URL");
    for (size_t i = 0; i < head->target.len; i++) {
        unsigned char byte = (unsigned char)head->target.at[i];
        if (byte <= ' ' || byte == 0x7f || byte == '#')
            return HTTP_FAILED(BAD_URL, "the request target holds a space, a control byte or '#'");
    }
    return HTTP_PASSED;
}

struct http_failure http_validate_request(struct http_head *head, const struct hop_facts *facts)
{
    head->accepts_trailers = facts->accepts_trailers;
    if (facts->host_count > 1) /* RFC 9112 section 3.2 */
        return HTTP_FAILED(BAD_REQUEST, "the request has more than one Host field");
    if (!head->authority.len)
        head->authority = facts->host;
    else if (facts->host_count && !host_agrees(head, facts->host))
        return HTTP_FAILED(NAME_MISMATCH, "the Host field and the request's target differ");
    if (!field_name_valid(head->method))
        return HTTP_FAILED(BAD_REQUEST, "the method is not a token");
    return check_target(head);
}

/* RFC 9110 section 6.5.1. A server that merges trailers into the head would obey these. */
static bool barred_from_trailers(struct slice name)
{
    static const struct slice barred[] = {
        SLICE_INIT("authorization"),
        SLICE_INIT("proxy-authorization"),
        SLICE_INIT("cookie"),
        SLICE_INIT("expect"),
        SLICE_INIT("content-encoding"),
        SLICE_INIT("content-type"),
        SLICE_INIT("x-http-method"),
        SLICE_INIT("x-http-method-override"),
        SLICE_INIT("x-method-override"),
        SLICE_INIT("trailer"),
    };
    for (size_t i = 0; i < COUNT_OF(barred); i++)
        if (slice_equal_nocase(name, barred[i]))
            return true;
    return hop_field_of(name) != HOP_NONE;
}

void http_validate_trailers(struct http_fields *trailers)
{
    size_t kept = 0;
    for (size_t i = 0; i < trailers->count; i++)
        if (!barred_from_trailers(trailers->at[i].name))
            trailers->at[kept++] = trailers->at[i];
    trailers->count = kept;
}

bool http_head_sensitive(const struct http_head *head)
{
    for (size_t i = 0; i < head->fields.count; i++)
        if (head->fields.at[i].sensitive)
            return true;
    return head->sensitive_target;
}

bool http_secrets_fit_fields(const struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        if (fields->at[i].sensitive && !field_value_valid(fields->at[i].value))
            return false;
    return true;
}

struct http_failure http_blame_origin(struct http_failure failure)
{
    if (failure.fault != FAULT_NONE && failure.fault != FAULT_NO_RESOURCES)
        failure.fault = FAULT_ORIGIN_PROTOCOL;
    return failure;
}
