#include "audit/write/flood.h"

#include "base/clock.h"

enum {
    MS_PER_EVENT = 1000 / FLOOD_EVENTS_PER_SECOND,
    BYTES_PER_EVENT = FLOOD_BYTES_PER_SECOND / FLOOD_EVENTS_PER_SECOND,
    NAME_BYTES = 512,
};

struct allowance {
    struct table_entry entry;
    struct link link;
    int64_t left, bytes_left, topped_up_ms; /* `bytes_left` may be overdrawn by a line. */
    struct merge *merges; /* FLOOD_KEYS and one for the rest; NULL outside a flood. */
    size_t merge_count;
    char name[];
};

static size_t name_append(char name[NAME_BYTES], size_t len, const char *text)
{
    size_t n = strnlen(text, NAME_BYTES / 2 - 2);
    memcpy(name + len, text, n);
    name[len + n] = '\0';
    return len + n + 1;
}

static struct allowance *allowance_new(struct floods *floods, struct slice name)
{
    struct allowance *allowance = calloc(1, sizeof *allowance + name.len);
    if (!allowance)
        return NULL;
    memcpy(allowance->name, name.at, name.len);
    if (!table_add(&floods->by_name, &allowance->entry,
                   (struct slice){allowance->name, name.len})) {
        free(allowance);
        return NULL;
    }
    allowance->left = FLOOD_BURST;
    allowance->bytes_left = FLOOD_BURST_BYTES;
    allowance->topped_up_ms = clock_ms();
    list_append(&floods->all, &allowance->link);
    return allowance;
}

static struct allowance *allowance_get(struct floods *floods, const char *type, const char *sandbox,
                                       enum verdict verdict)
{
    char text[NAME_BYTES];
    text[0] = (char)verdict;
    struct slice name = {text, name_append(text, name_append(text, 1, type), sandbox)};

    if (floods->last_used && slice_equal(floods->last_used->entry.key, name))
        return floods->last_used;
    struct table_entry *entry = table_find(&floods->by_name, name);
    floods->last_used =
        entry ? CONTAINER_OF(entry, struct allowance, entry) : allowance_new(floods, name);
    return floods->last_used;
}

static void allowance_drop_merges(struct allowance *allowance)
{
    for (size_t i = 0; i < allowance->merge_count; i++)
        buf_free(&allowance->merges[i].line);
    free(allowance->merges);
    allowance->merges = NULL;
    allowance->merge_count = 0;
}

static void allowance_free(struct floods *floods, struct allowance *allowance)
{
    allowance_drop_merges(allowance);
    table_remove(&floods->by_name, &allowance->entry);
    list_remove(&allowance->link);
    floods->last_used = NULL;
    free(allowance);
}

enum flood_outcome floods_admit(struct floods *floods, const char *type, const char *sandbox,
                                enum verdict verdict, struct slice key, struct merge **merge)
{
    /* Without memory to merge it, the event gets a line of its own. */
    struct allowance *allowance = allowance_get(floods, type, sandbox, verdict);
    if (!allowance)
        return FLOOD_OWN_LINE;
    bool has_bytes = allowance->bytes_left > 0;
    if (allowance->left > 0 && has_bytes) {
        allowance->left--;
        return FLOOD_OWN_LINE;
    }
    if (!allowance->merges && !(allowance->merges = calloc(FLOOD_KEYS + 1, sizeof(struct merge))))
        return FLOOD_OWN_LINE;

    uint64_t key_hash = table_hash(key);
    for (size_t i = 0; i < allowance->merge_count; i++) {
        struct merge *earlier = &allowance->merges[i];
        bool takes_the_rest = i == FLOOD_KEYS || (!has_bytes && i + 1 == allowance->merge_count);
        if (earlier->key_hash == key_hash || takes_the_rest) {
            earlier->mixed |= earlier->key_hash != key_hash;
            earlier->count++;
            return FLOOD_COUNTED;
        }
    }
    *merge = &allowance->merges[allowance->merge_count++];
    **merge = (struct merge){.key_hash = key_hash, .count = 1};
    return has_bytes ? FLOOD_NEW_MERGE : FLOOD_NEW_SHORT_MERGE;
}

void floods_charge(struct floods *floods, size_t bytes)
{
    if (floods->last_used)
        floods->last_used->bytes_left -= (int64_t)bytes;
}

void floods_flush(struct floods *floods, int64_t now_ms, void (*write)(void *owner, struct merge *),
                  void *owner)
{
    LIST_EACH (link, &floods->all) {
        struct allowance *allowance = CONTAINER_OF(link, struct allowance, link);
        for (size_t i = 0; i < allowance->merge_count; i++)
            write(owner, &allowance->merges[i]);
        allowance_drop_merges(allowance);

        int64_t earned = (now_ms - allowance->topped_up_ms) / MS_PER_EVENT;
        allowance->left = LESSER(allowance->left + earned, FLOOD_BURST);
        allowance->bytes_left =
            LESSER(allowance->bytes_left + earned * BYTES_PER_EVENT, FLOOD_BURST_BYTES);
        allowance->topped_up_ms += earned * MS_PER_EVENT;
        if (allowance->left == FLOOD_BURST && allowance->bytes_left == FLOOD_BURST_BYTES)
            allowance_free(floods, allowance);
    }
}

void floods_free(struct floods *floods)
{
    LIST_EACH (link, &floods->all)
        allowance_free(floods, CONTAINER_OF(link, struct allowance, link));
    table_free(&floods->by_name);
}
