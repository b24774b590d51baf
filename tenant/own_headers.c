#include "tenant/own_headers.h"

#include "base/url.h"
#include "policy/spec/inject.h"

/* The gateway reads a body, and searches a response, by what these say. */
static bool affects_inspection(struct slice name)
{
    const struct slice coding = SLICE("-encoding");
    for (const char *const *known = NAMES("content-type", "range", "if-range"); *known; known++)
        if (slice_equal_nocase(name, slice_of(*known)))
            return true;
    return slice_starts_nocase(name, SLICE("sec-websocket-")) ||
           slice_equal_nocase(slice_after(name, name.len - LESSER(name.len, coding.len)), coding);
}

static bool read_host(struct arena *arena, struct slice text, struct slice *pattern)
{
    struct slice name = text;
    struct host host;
    if (!slice_take_prefix(&name, SLICE("*.")))
        slice_take_prefix(&name, SLICE("**."));
    if (!host_parse(name, &host))
        return false;
    *pattern = arena_printf(arena, "%.*s%s", (int)(text.len - name.len), text.at, host.text);
    return true;
}

static bool read_header(struct arena *arena, json_t *json, struct own_header *header,
                        struct problem *problem)
{
    const char *host, *name, *value;
    if (json_unpack(json, "{ss ss ss}", "host", &host, "name", &name, "value", &value) != 0)
        return problem_set(problem, "a header lacks `host`, `name` or `value`");
    if (!read_host(arena, slice_of(host), &header->host))
        return problem_set(problem, "a header's host must be like example.com or *.example.com");
    if (!field_name_valid(slice_of(name)))
        return problem_set(problem, "a header for %s has a name that is not legal", host);
    if (inject_header_is_reserved(slice_of(name)) || affects_inspection(slice_of(name)))
        return problem_set(problem, "the header %.100s cannot be set or replaced", name);
    if (!field_value_valid(slice_of(value)) || strlen(value) > OWN_HEADER_BYTES)
        return problem_set(problem, "the header %.100s has a control character, or over %d bytes",
                           name, OWN_HEADER_BYTES);
    header->field = (struct field){arena_copy(arena, slice_of(name)),
                                   arena_copy(arena, slice_trim(slice_of(value))), true};
    return true;
}

bool own_headers_read(struct own_headers *headers, json_t *list, struct problem *problem)
{
    size_t count = json_array_size(list);
    if (count > OWN_HEADERS_MAX)
        return problem_set(problem, "a sandbox can have %d headers of its own", OWN_HEADERS_MAX);
    headers->arena.sensitive = true;
    headers->at = count ? ARENA_NEW(&headers->arena, struct own_header, count) : NULL;
    for (; headers->at && headers->count < count; headers->count++)
        if (!read_header(&headers->arena, json_array_get(list, headers->count),
                         &headers->at[headers->count], problem))
            return false;
    return !headers->arena.failed || problem_set(problem, "out of memory");
}
