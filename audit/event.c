#include "audit/event.h"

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

struct slice event_text(const struct audit_event *event, const char *field)
{
    return json_slice(json_object_get(event->json, field));
}

double event_amount(const struct audit_event *event, const char *field)
{
    double value = json_number_value(json_object_get(event->json, field));
    return value > 0 ? LESSER(value, largest_amount) : 0;
}

bool event_flag(const struct audit_event *event, const char *field)
{
    const json_t *value = json_object_get(event->json, field);
    return json_is_true(value);
}

bool audit_event_parse(struct slice line, struct audit_event *event)
{
    *event = (struct audit_event){.line = line};
    event->json = line.len ? json_loadb(line.at, line.len, JSON_ALLOW_NUL, NULL) : NULL;
    event->type_name = event_text(event, "type");
    if (!event->type_name.len || !rfc3339_parse(event_text(event, "ts"), &event->time_ms)) {
        audit_event_release(event);
        return false;
    }
    event->sandbox = event_text(event, "sandbox");
    event->type = event_type_named(event->type_name);
    double count = event_amount(event, "count");
    event->count = GREATER(count, 1);
    event->denied = slice_equal(event_text(event, "verdict"), SLICE("deny"));
    return true;
}

void audit_event_release(struct audit_event *event)
{
    json_decref(event->json);
    *event = (struct audit_event){0};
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
