#include "policy/registry/registry.h"

#include "base/url.h"
#include "policy/registry/client.h"

struct slice registry_origin(struct slice url)
{
    size_t host_start = LESSER(slice_find(url, SLICE("://")) + 3, url.len);
    return slice_first(url, host_start + slice_find_byte(slice_after(url, host_start), '/'));
}

static bool write_canonical(struct slice text, struct buf *out)
{
    struct slice origin = registry_origin(text), login;
    struct slice rest = slice_after(origin, slice_find(origin, SLICE("://")) + 3);
    AUTO_BUF struct buf bare = {.sensitive = true};
    buf_add(&bare, slice_first(origin, origin.len - rest.len));
    while (slice_take_until(&rest, '@', &login))
        continue;
    buf_add(&bare, rest);
    buf_add(&bare, slice_after(text, origin.len));
    struct url url;
    if (bare.failed || !url_parse(buf_slice(&bare), &url) || !url.path.len || url.query.len ||
        slice_has_byte(url.path, '*') || slice_has_byte(url.path, '$'))
        return false;
    while (slice_ends(url.path, SLICE("/")))
        url.path.len--;
    url_write(&url, out);
    return !out->failed;
}

bool registries_add(struct registries *found, struct slice url, bool is_main, struct arena *arena)
{
    AUTO_BUF struct buf text = {0};
    if (!write_canonical(slice_trim(url), &text))
        return false;
    size_t index = 0;
    while (index < found->count && !slice_equal(found->urls[index], buf_slice(&text)))
        index++;
    if (index == REGISTRY_MAX_URLS)
        return false;
    if (index == found->count)
        found->urls[found->count++] = arena_copy(arena, buf_slice(&text));
    if (is_main && !found->has_main) {
        struct slice chosen = found->urls[index];
        found->urls[index] = found->urls[0];
        found->urls[0] = chosen;
        found->has_main = true;
    }
    return true;
}

/* An entry is "CLIENT main URL" or "CLIENT also URL". */
static void recall(const struct policy_source *source, struct slice client,
                   struct registries *found, struct arena *arena)
{
    for (const struct source_entry *entry = source->entries; entry; entry = entry->next) {
        struct slice rest = slice_of(entry->text);
        if (entry->kind != SOURCE_REGISTRY || !slice_equal(slice_take_item(&rest, ' '), client))
            continue;
        bool is_main = slice_equal(slice_take_item(&rest, ' '), SLICE("main"));
        registries_add(found, rest, is_main, arena);
    }
}

void registries_of_host(struct policy_source *source, struct slice client, struct registries *found,
                        struct arena *arena)
{
    recall(source, client, found, arena);
    if (found->count || source->decoded)
        return;
    if (slice_equal(client, SLICE("npm")))
        npm_registries(found, arena);
    else if (slice_equal(client, SLICE("apt")))
        apt_registries(found, arena);
    else
        conda_registries(found, arena);
    for (size_t i = 0; i < found->count; i++) {
        const char *role = i == 0 && found->has_main ? "main" : "also";
        policy_source_add(source, SOURCE_REGISTRY,
                          arena_printf(arena, "%s %s %s", client.at, role, found->urls[i].at).at);
    }
}
