#include "audit/read/event.h"

#include "base/clock.h"

static const double largest_amount = 1e18;

enum event_type event_type_named(struct slice name)
{
#define X(symbol, text) [EVENT_##symbol] = SLICE_INIT(text),
    static const struct slice names[EVENT_TYPE_COUNT] = {EVENT_TYPE_LIST(X)};
#undef X
    for (size_t type = EVENT_UNKNOWN + 1; type < COUNT_OF(names); type++)
        if (slice_equal(name, names[type]))
            return (enum event_type)type;
    return EVENT_UNKNOWN;
}

static json_t *json_of(struct slice line)
{
    return line.len ? json_loadb(line.at, line.len, JSON_ALLOW_NUL, NULL) : NULL;
}

json_t *event_json(const struct audit_event *event)
{
    return event->json ? json_incref(event->json) : must_have(json_of(event->line));
}

struct flat_value event_value(const struct audit_event *event, const char *field)
{
    if (!event->json)
        return flat_find(&event->flat, slice_of(field));
    const json_t *value = json_object_get(event->json, field);
    enum value_kind kind = !value                   ? VALUE_ABSENT
                           : json_is_string(value)  ? VALUE_TEXT
                           : json_is_number(value)  ? VALUE_NUMBER
                           : json_is_true(value)    ? VALUE_TRUE
                           : json_is_null(value)    ? VALUE_NULL
                           : json_array_size(value) ? VALUE_LIST
                                                    : VALUE_OTHER;
    return (struct flat_value){kind, json_slice(value), json_number_value(value)};
}

struct slice event_text(const struct audit_event *event, const char *field)
{
    return event_value(event, field).text;
}

double event_amount(const struct audit_event *event, const char *field)
{
    double value = event_value(event, field).number;
    return value > 0 ? LESSER(value, largest_amount) : 0;
}

bool event_flag(const struct audit_event *event, const char *field)
{
    return event_value(event, field).kind == VALUE_TRUE;
}

bool audit_event_parse(struct slice line, struct audit_event *event)
{
    event->line = line;
    event->json = flat_parse(line, &event->flat) ? NULL : json_of(line);
    event->type_name = event_text(event, "type");
    if (!event->type_name.len || !rfc3339_parse(event_text(event, "ts"), &event->time_ms)) {
        audit_event_release(event);
        return false;
    }
    event->sandbox = event_text(event, "sandbox");
    event->type = event_type_named(event->type_name);
    double count = event_amount(event, "count");
    event->count = GREATER(count, 1);
    struct slice verdict = event_text(event, "verdict");
    event->allowed = slice_equal(verdict, SLICE("allow"));
    event->denied = slice_equal(verdict, SLICE("deny"));
    return true;
}

const char *audit_event_flaw(struct slice line)
{
    json_auto_t *json = json_of(line);
    if (!json_is_object(json))
        return "it is not one JSON object in UTF-8";
    if (!json_string_length(json_object_get(json, "type")))
        return "it has no `type`";
    return "it has no `ts` in RFC 3339, such as 2026-01-02T03:04:05+02:00";
}

void audit_event_release(struct audit_event *event)
{
    json_decref(event->json);
    event->json = NULL;
    event->flat.count = 0;
}

bool event_is_optional_lookup(const struct audit_event *event)
{
    struct slice name = event_text(event, "name"), qtype = event_text(event, "qtype");
    if (event->allowed && (slice_equal(name, SLICE("localhost")) || slice_starts(name, SLICE("_"))))
        return true;
    if (slice_equal(qtype, SLICE("PTR")))
        return slice_ends(name, SLICE(".arpa"));
    if (slice_equal(qtype, SLICE("SRV")))
        return slice_starts(name, SLICE("_http._tcp.")) ||
               slice_starts(name, SLICE("_https._tcp.")) ||
               slice_starts(name, SLICE("_grpclb._tcp.")) || slice_starts(name, SLICE("_kerberos"));
    if (slice_equal(qtype, SLICE("TXT")))
        return slice_starts(name, SLICE("_grpc_config.")) ||
               slice_starts(name, SLICE("_kerberos."));
    return slice_equal(qtype, SLICE("HTTPS")) && slice_starts(name, SLICE("_"));
}

/* Of "scheme://authority/path", or of a bare authority. */
static bool host_of_location(struct slice text, struct host *host)
{
    size_t scheme_end = slice_find(text, SLICE("://"));
    if (scheme_end < text.len)
        text = slice_after(text, scheme_end + 3);
    text = slice_first(text, LESSER(slice_find_byte(text, '/'), slice_find_byte(text, '?')));
    uint16_t port;
    return authority_parse(text, 1, host, &port) || host_parse(text, host);
}

bool event_host(const struct audit_event *event, struct host *host)
{
    if (event->type == EVENT_DNS)
        return host_parse(event_text(event, "name"), host);
    static const char *const fields[] = {"url", "host", "destination"};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (host_of_location(event_text(event, fields[i]), host))
            return true;
    return false;
}
