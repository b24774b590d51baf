/* Walking JSON must agree with Jansson, and rewritten metadata must be JSON with nothing new in it.
 */
#include "proxy/filter/json_walk.h"
#include "proxy/filter/package_age/registry.h"

#include <jansson.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define CUTOFF_MS INT64_C(1700000000000)

static void compare(struct slice text, const json_t *value)
{
    AUTO_BUF struct buf room = {0};
    struct json_item item;
    size_t count = 0;
    INVARIANT(value && json_spells_string(text) == json_is_string(value));
    if (json_is_string(value))
        INVARIANT(slice_equal(json_unquote(text, &room), slice_of(json_string_value(value))));
    for (struct json_cursor cursor = json_enter(text); json_next(&cursor, &item); count++) {
        struct slice key = json_unquote(item.key, &room);
        compare(item.value, json_is_array(value) ? json_array_get(value, count)
                                                 : json_object_getn(value, key.at, key.len));
    }
    INVARIANT(count == json_array_size(value) + json_object_size(value));
}

static void note_newest(void *newest_ms, UNUSED struct slice release, int64_t published_ms)
{
    *(int64_t *)newest_ms = GREATER(*(int64_t *)newest_ms, published_ms);
}

static void rewrite(const struct package_registry *registry, struct slice text, bool is_strict)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUF struct buf page = {0};
    AUTO_BUF struct buf out = {0};
    int64_t newest_ms = 0;
    registry->classify(&arena, text);
    struct metadata_pass pass = {&arena, CUTOFF_MS, note_newest, &newest_ms, true, &page};
    registry->read_metadata(text, &pass);
    pass.as_html = false;
    pass.out = &out;
    registry->read_metadata(text, &pass);
    if (!json_spells_object(text) || !json_is_well_formed(text))
        return;
    INVARIANT(json_is_well_formed(buf_slice(&out)));
    newest_ms = 0;
    pass.out = NULL;
    registry->read_metadata(buf_slice(&out), &pass);
    INVARIANT(!is_strict || newest_ms <= CUTOFF_MS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = slice_trim((struct slice){(const char *)data, size});
    json_t *value = json_is_well_formed(text)
                        ? json_loadb(text.at, text.len, JSON_REJECT_DUPLICATES, NULL)
                        : NULL;
    if (value)
        compare(text, value);
    rewrite(&npm_registry, text, value != NULL);
    rewrite(&pypi_registry, text, value != NULL);
    json_decref(value);
    return 0;
}
