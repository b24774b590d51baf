#include "http/h1/parse.h"

enum { SPARE_FIELDS = 2 }; /* So that injecting a field seldom has to move the list. */

#define BARE_LF HTTP_FAILED(BAD_REQUEST, "a line ends in LF with no CR")

size_t h1_section_length(struct slice input, size_t *scanned)
{
    input = slice_first(input, HTTP_HEAD_BYTES);
    size_t at = *scanned;
    while ((at += slice_find_byte(slice_after(input, at), '\n')) < input.len) {
        size_t line_end = at && input.at[at - 1] == '\r' ? at - 1 : at;
        at++;
        if (line_end == 0 || input.at[line_end - 1] == '\n') {
            *scanned = 0;
            return at;
        }
    }
    *scanned = input.len;
    return 0;
}

/* Takes a line without its ending. False if that was a bare LF. */
static bool take_line(struct slice *rest, struct slice *line)
{
    *line = slice_take_item(rest, '\n');
    if (!slice_ends(*line, SLICE("\r")))
        return false;
    line->len--;
    return true;
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

/* Not slice_trim, which would hide a stray CR. */
static struct slice trim_blanks(struct slice s)
{
    while (s.len && is_blank(s.at[0]))
        s = slice_after(s, 1);
    while (s.len && is_blank(s.at[s.len - 1]))
        s.len--;
    return s;
}

/* RFC 9112 section 5.2: the fold becomes spaces, in our own copy of the section. */
static void unfold(struct field *field, struct slice more)
{
    if (!more.len)
        return;
    if (!field->value.len) {
        field->value = more;
        return;
    }
    char *gap = (char *)field->value.at + field->value.len;
    memset(gap, ' ', (size_t)(more.at - gap));
    field->value.len = (size_t)(more.at - field->value.at) + more.len;
}

static struct http_failure parse_field(struct slice line, enum http_peer from,
                                       struct http_fields *fields)
{
    if (!field_value_valid(line))
        return HTTP_FAILED(BAD_REQUEST, "a field holds a control byte");
    if (is_blank(line.at[0])) {
        if (from == PEER_CLIENT || !fields->count)
            return HTTP_FAILED(BAD_REQUEST, "a field line begins with a space");
        unfold(&fields->at[fields->count - 1], trim_blanks(line));
        return HTTP_PASSED;
    }
    struct slice name;
    if (!slice_take_until(&line, ':', &name))
        return HTTP_FAILED(BAD_REQUEST, "a field line has no colon");
    if (from == PEER_ORIGIN)
        name = trim_blanks(name);
    if (!field_name_valid(name)) /* RFC 9112 section 5.1 */
        return HTTP_FAILED(BAD_REQUEST, "a field's name is not a token");
    if (fields->count == HTTP_MAX_FIELDS)
        return HTTP_FAILED(HEAD_TOO_LARGE, "there are more than 256 fields");
    fields->at[fields->count++] = (struct field){.name = name, .value = trim_blanks(line)};
    return HTTP_PASSED;
}

static struct http_failure parse_field_lines(struct slice rest, enum http_peer from,
                                             struct http_fields *fields)
{
    for (;;) {
        struct slice line;
        if (!take_line(&rest, &line) && from == PEER_CLIENT)
            return BARE_LF;
        if (!line.len)
            return HTTP_PASSED;
        struct http_failure failure = parse_field(line, from, fields);
        if (failure.fault)
            return failure;
    }
}

/* With `facts` these are a head's fields, and without they are trailers. */
static struct http_failure parse_fields(struct slice rest, enum http_peer from, struct arena *arena,
                                        struct http_fields *out, struct hop_facts *facts)
{
    struct field found[HTTP_MAX_FIELDS];
    struct http_fields fields = {.at = found};
    struct http_failure failure = parse_field_lines(rest, from, &fields);
    if (failure.fault)
        return failure;
    if (facts)
        failure = http_strip_hop_fields(&fields, facts);
    else
        http_validate_trailers(&fields);

    size_t capacity = fields.count + SPARE_FIELDS;
    struct field *kept = ARENA_NEW(arena, struct field, capacity);
    if (!kept)
        return HTTP_NO_MEMORY;
    memcpy(kept, found, fields.count * sizeof *kept);
    *out = (struct http_fields){kept, fields.count, capacity};
    return failure;
}

static bool take_version(struct slice *rest, bool *http_1_0)
{
    *http_1_0 = slice_take_prefix(rest, SLICE("HTTP/1.0"));
    return *http_1_0 || slice_take_prefix(rest, SLICE("HTTP/1.1"));
}

static struct http_failure take_request_line(struct slice *rest, struct h1_message *out)
{
    struct slice line, method, target;
    bool has_cr = take_line(rest, &line);
    if (!slice_take_until(&line, ' ', &method) || !field_name_valid(method) ||
        !slice_take_until(&line, ' ', &target) || !target.len)
        return HTTP_FAILED(BAD_REQUEST, "the first line is not METHOD TARGET HTTP/1.1");
    out->head.method = method;
    if (target.len > HTTP_TARGET_BYTES)
        return HTTP_FAILED(URL_TOO_LONG, "the request target is longer than 32 KiB");
    out->head.target = target;
    if (!take_version(&line, &out->http_1_0) || line.len)
        return HTTP_FAILED(BAD_REQUEST, "the first line does not end in HTTP/1.1 or HTTP/1.0");
    return has_cr ? HTTP_PASSED : BARE_LF;
}

struct http_failure h1_check_partial_request(struct slice input, size_t scanned_before)
{
    bool full = input.len >= HTTP_HEAD_BYTES;
    input = slice_first(input, HTTP_HEAD_BYTES);
    if (input.len && input.at[0] != '\r' && !field_name_valid(slice_first(input, 1)))
        return HTTP_FAILED(BAD_REQUEST, "the first line is not METHOD TARGET HTTP/1.1");
    if (!full && !slice_has_byte(slice_after(input, scanned_before), '\n'))
        return HTTP_PASSED;

    size_t first_line_end = slice_find_byte(input, '\n');
    if (first_line_end == input.len)
        return HTTP_FAILED(URL_TOO_LONG, "the request target is longer than 32 KiB");
    if (first_line_end >= scanned_before) {
        struct h1_message message = {0};
        struct http_failure failure = take_request_line(&input, &message);
        if (failure.fault)
            return failure;
    }
    return full ? HTTP_FAILED(HEAD_TOO_LARGE, "the head is larger than 64 KiB") : HTTP_PASSED;
}

/* RFC 9112 section 3.2. What fits no form is left for http_validate_request to refuse. */
static struct http_failure split_target(struct http_head *head, struct arena *arena)
{
    struct slice rest = head->target, scheme;
    if (slice_equal(head->method, SLICE("CONNECT"))) {
        head->authority = rest;
        head->target = (struct slice){0};
        return HTTP_PASSED;
    }
    if (rest.at[0] == '/' || !slice_take_until(&rest, ':', &scheme) || !field_name_valid(scheme) ||
        !slice_take_prefix(&rest, SLICE("//")))
        return HTTP_PASSED;

    size_t authority_len = LESSER(slice_find_byte(rest, '/'), slice_find_byte(rest, '?'));
    if (!authority_len)
        return HTTP_FAILED(BAD_URL, "the request's URL has no host");
    head->scheme = scheme;
    head->authority = slice_first(rest, authority_len);
    head->target = rest = slice_after(rest, authority_len);
    if (!rest.len && slice_equal(head->method, SLICE("OPTIONS"))) {
        head->target = SLICE("*");
    } else if (!slice_starts(rest, SLICE("/"))) {
        char *rooted = arena_alloc(arena, rest.len + 1);
        if (!rooted)
            return HTTP_NO_MEMORY;
        rooted[0] = '/';
        memcpy(rooted + 1, rest.at, rest.len);
        head->target = (struct slice){rooted, rest.len + 1};
    }
    return HTTP_PASSED;
}

/* RFC 9112 section 6.3: in each refused case, two hops could disagree on where the body ends. */
static struct http_failure resolve_request_framing(struct h1_message *out,
                                                   const struct hop_facts *facts)
{
    struct http_head *head = &out->head;
    if (facts->coding != CODING_NONE) {
        if (facts->length_count)
            return HTTP_FAILED(BAD_FRAMING, "there is both Content-Length and Transfer-Encoding");
        if (out->http_1_0)
            return HTTP_FAILED(BAD_FRAMING, "HTTP/1.0 has no Transfer-Encoding");
        if (facts->coding != CODING_CHUNKED)
            return HTTP_FAILED(BAD_FRAMING, "Transfer-Encoding is not one plain \"chunked\"");
        out->chunked = true;
        head->body = BODY_STREAMED;
    } else if (facts->length_count) {
        if (facts->length_count > 1 || facts->length_unusable)
            return HTTP_FAILED(BAD_FRAMING, "Content-Length is not one plain number");
        head->body = BODY_SIZED;
        head->length = facts->length;
    }

    bool has_body = out->chunked || head->length;
    if (has_body && !head->target.len)
        return HTTP_FAILED(BAD_FRAMING, "a CONNECT request has a body");
    /* A server may ignore an upgrade. Clients offer h2c unasked, and RFC 9113 retired it. */
    if (!has_body && !out->http_1_0 && head->target.len &&
        !slice_equal_nocase(facts->upgrade, SLICE("h2c")))
        head->upgrade = facts->upgrade;
    return HTTP_PASSED;
}

static bool persists(const struct h1_message *message, const struct hop_facts *facts)
{
    return !facts->close && (!message->http_1_0 || facts->keep_alive);
}

struct http_failure h1_parse_request(struct slice section, struct arena *arena,
                                     struct h1_message *out)
{
    *out = (struct h1_message){0};
    struct slice rest = arena_copy(arena, section);
    if (!rest.len)
        return HTTP_NO_MEMORY;

    struct hop_facts facts;
    struct http_failure failure = take_request_line(&rest, out);
    if (!failure.fault)
        failure = split_target(&out->head, arena);
    if (!failure.fault)
        failure = parse_fields(rest, PEER_CLIENT, arena, &out->head.fields, &facts);
    if (!failure.fault)
        failure = http_validate_request(&out->head, &facts);
    if (failure.fault)
        return failure;
    if (!out->http_1_0 && !facts.host.len && out->head.target.len)
        return HTTP_FAILED(BAD_REQUEST, "the request has no Host field");
    out->keep_alive = persists(out, &facts);
    return resolve_request_framing(out, &facts);
}

static bool take_status_line(struct slice *rest, struct h1_message *out)
{
    struct slice line;
    (void)take_line(rest, &line);
    if (!take_version(&line, &out->http_1_0) || !slice_starts(line, SLICE(" ")))
        return false;
    line = trim_blanks(line);
    struct slice digits = slice_take_item(&line, ' ');
    uint64_t status;
    if (digits.len != 3 || !slice_to_u64(digits, &status) || status < 100)
        return false;
    out->head.status = (unsigned)status;
    out->head.reason = line;
    return field_value_valid(line);
}

static void resolve_bodiless_response(struct h1_message *out, const struct hop_facts *facts)
{
    struct http_head *head = &out->head;
    if (head->status == 101)
        head->upgrade = facts->upgrade;
    if (head->status == 204 && (facts->length || facts->coding != CODING_NONE))
        out->keep_alive = false; /* A body may follow after all, and pose as the next response. */
    if (head->status >= 200 && head->status != 204 && facts->length_count &&
        !facts->length_unusable) {
        head->body = BODY_OMITTED;
        head->length = facts->length;
    }
}

static struct http_failure resolve_response_framing(struct h1_message *out,
                                                    const struct hop_facts *facts)
{
    if (facts->coding == CODING_OTHER)
        return HTTP_FAILED(BAD_FRAMING, "Transfer-Encoding is not one plain \"chunked\"");
    if (facts->length_unusable)
        return HTTP_FAILED(BAD_FRAMING, "Content-Length is not one plain number");
    out->chunked = facts->coding == CODING_CHUNKED;
    if (out->chunked && facts->length_count)
        return HTTP_FAILED(BAD_FRAMING, "there is both Content-Length and Transfer-Encoding");
    out->head.body = facts->length_count ? BODY_SIZED : BODY_STREAMED;
    out->head.length = facts->length;
    if (!facts->length_count && (!out->chunked || out->http_1_0))
        out->keep_alive = false;
    return HTTP_PASSED;
}

struct http_failure h1_parse_response(struct slice section, bool answers_head, struct arena *arena,
                                      struct h1_message *out)
{
    *out = (struct h1_message){0};
    struct slice rest = arena_copy(arena, section);
    if (!rest.len)
        return HTTP_NO_MEMORY;
    if (!take_status_line(&rest, out))
        return HTTP_FAILED(ORIGIN_PROTOCOL, "the first line is not HTTP/1.1 STATUS REASON");

    struct hop_facts facts;
    struct http_failure failure = parse_fields(rest, PEER_ORIGIN, arena, &out->head.fields, &facts);
    if (failure.fault)
        return http_blame_origin(failure);
    out->keep_alive = persists(out, &facts);
    if (!answers_head && http_status_has_body(out->head.status))
        return http_blame_origin(resolve_response_framing(out, &facts));
    resolve_bodiless_response(out, &facts);
    return HTTP_PASSED;
}

struct http_failure h1_parse_trailers(struct slice section, enum http_peer from,
                                      struct arena *arena, struct http_fields *out)
{
    *out = (struct http_fields){0};
    if (slice_equal(section, SLICE("\r\n")))
        return HTTP_PASSED;
    struct slice rest = arena_copy(arena, section);
    return rest.len ? parse_fields(rest, from, arena, out, NULL) : HTTP_NO_MEMORY;
}
