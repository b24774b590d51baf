#include "http/message.h"

enum { FIRST_FIELD_CAPACITY = 16 };

struct field *http_field_find(const struct http_fields *fields, struct slice name)
{
    for (size_t i = 0; i < fields->count; i++)
        if (slice_equal_nocase(fields->at[i].name, name))
            return &fields->at[i];
    return NULL;
}

struct slice http_field_value(const struct http_fields *fields, struct slice name)
{
    const struct field *field = http_field_find(fields, name);
    return field ? field->value : (struct slice){0};
}

size_t http_field_count(const struct http_fields *fields, struct slice name)
{
    size_t count = 0;
    for (size_t i = 0; i < fields->count; i++)
        count += slice_equal_nocase(fields->at[i].name, name);
    return count;
}

void http_field_remove(struct http_fields *fields, struct slice name)
{
    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (!slice_equal_nocase(fields->at[i].name, name))
            fields->at[kept++] = fields->at[i];
    fields->count = kept;
}

struct field *http_field_add(struct http_fields *fields, struct arena *arena, struct slice name,
                             struct slice value)
{
    if (fields->count >= fields->capacity) {
        size_t capacity = GREATER(fields->count * 2, (size_t)FIRST_FIELD_CAPACITY);
        struct field *grown = ARENA_NEW(arena, struct field, capacity);
        if (!grown)
            return NULL;
        if (fields->count)
            memcpy(grown, fields->at, fields->count * sizeof *grown);
        fields->at = grown;
        fields->capacity = capacity;
    }
    struct field *field = &fields->at[fields->count++];
    *field = (struct field){.name = name, .value = value};
    return field;
}

struct field *http_field_set(struct http_fields *fields, struct arena *arena, struct slice name,
                             struct slice value)
{
    http_field_remove(fields, name);
    return http_field_add(fields, arena, name, value);
}

bool http_list_has(struct slice list, struct slice token)
{
    while (list.len)
        if (slice_equal_nocase(slice_trim(slice_take_item(&list, ',')), token))
            return true;
    return false;
}

struct slice http_usual_reason(unsigned status)
{
    static const struct {
        unsigned status;
        const char *reason;
    } reasons[] = {
        {200, "OK"},
        {100, "Continue"},
        {101, "Switching Protocols"},
        {103, "Early Hints"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {303, "See Other"},
        {304, "Not Modified"},
        {307, "Temporary Redirect"},
        {308, "Permanent Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {407, "Proxy Authentication Required"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {410, "Gone"},
        {413, "Content Too Large"},
        {414, "URI Too Long"},
        {416, "Range Not Satisfiable"},
        {422, "Unprocessable Content"},
        {426, "Upgrade Required"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (reasons[i].status == status)
            return slice_of(reasons[i].reason);
    return SLICE("Status");
}
