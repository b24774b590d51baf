/* The typed readers of node.h, and the memory that they read into. */
#include "base/charset.h"
#include "policy/node.h"
#include "policy/quantity.h"

#include <inttypes.h>

static const char *kind_name(const struct node *node)
{
    static const char *const names[] = {"nothing", "a single value", "a list", "a mapping"};
    return names[node->kind];
}

bool is_variable_name(struct slice name)
{
    return name.len && !ascii_digit(name.at[0]) && is_alnum_or(name, "_");
}

bool is_among(struct slice word, const char *const *known)
{
    for (; *known; known++)
        if (slice_equal(word, slice_of(*known)))
            return true;
    return false;
}

bool read_map(struct reader *reader, const struct node *node, const char *const *known)
{
    if (!node || node->kind == NODE_EMPTY)
        return true;
    if (node->kind != NODE_MAP)
        return node_error(reader, node, "expected a mapping, not %s; write it as {%s: ...}",
                          kind_name(node), known && *known ? *known : "name");
    for (size_t i = 0; known && i < node->count; i++)
        if (!is_among(node_key(node, i)->text, known))
            return node_unknown(reader, node_key(node, i), "key", known);
    return true;
}

bool read_required(struct reader *reader, const struct node *map, const char *key,
                   const struct node **value)
{
    *value = node_get(map, key);
    return *value || node_error(reader, map, "'%s' is missing here; add it, with a value", key);
}

bool read_text(struct reader *reader, const struct node *node, struct slice *text)
{
    if (!node)
        return true;
    if (node->kind == NODE_LIST || node->kind == NODE_MAP)
        return node_error(reader, node,
                          "expected a single value, not %s; if it is text, put it in quotes",
                          kind_name(node));
    struct slice trimmed = slice_trim(node->text);
    if (!trimmed.len)
        return node_error(reader, node, "this value is empty; fill it in or remove it");
    *text = trimmed.len == node->text.len ? node->text : arena_copy(reader->arena, trimmed);
    return text->len || reader_out_of_memory(reader);
}

bool read_string(struct reader *reader, const struct node *node, const char **text)
{
    struct slice value = {0};
    if (!read_text(reader, node, &value))
        return false;
    if (node)
        *text = value.at;
    return true;
}

bool read_texts(struct reader *reader, const struct node *node, const struct slice **texts,
                size_t *count)
{
    if (!node)
        return true;
    size_t n = node_list_count(node);
    struct slice *items = READER_NEW(reader, struct slice, n);
    if (!items)
        return false;
    for (size_t i = 0; i < n; i++)
        if (!read_text(reader, node_list_item(node, i), &items[i]))
            return false;
    *texts = items;
    *count = n;
    return true;
}

bool read_choice(struct reader *reader, const struct node *node, const char *const *choices,
                 unsigned *index)
{
    struct slice text = {0};
    if (!node)
        return true;
    if (!read_text(reader, node, &text))
        return false;
    for (unsigned i = 0; choices[i]; i++) {
        if (slice_equal_nocase(text, slice_of(choices[i]))) {
            *index = i;
            return true;
        }
    }
    return node_unknown(reader, node, "value", choices);
}

bool read_bool(struct reader *reader, const struct node *node, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    if (!node)
        return true;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (slice_equal_nocase(slice_trim(node->text), slice_of(words[i]))) {
            *value = i % 2;
            return true;
        }
    }
    return node_error(reader, node, "expected true or false");
}

bool read_number(struct reader *reader, const struct node *node, uint64_t least, uint64_t most,
                 uint64_t *value)
{
    if (!node)
        return true;
    uint64_t number;
    double decimal;
    bool whole = slice_to_u64(slice_trim(node->text), &number);
    if (!whole && decimal_parse(node->text, &decimal)) {
        number = (uint64_t)decimal;
        whole = (double)number == decimal;
    }
    if (!whole || number < least || number > most)
        return node_error(reader, node, "expected a whole number from %" PRIu64 " to %" PRIu64,
                          least, most);
    *value = number;
    return true;
}

bool read_decimal(struct reader *reader, const struct node *node, double *value)
{
    return !node || decimal_parse(node->text, value) ||
           node_error(reader, node, "expected a number with no sign or unit, such as 5 or 0.25");
}

bool read_duration(struct reader *reader, const struct node *node, int64_t *ms)
{
    return !node || (duration_parse(node->text, ms) && *ms > 0) ||
           node_error(reader, node, "expected a duration above zero, such as 30s, 5m, 1h or 1d");
}

bool read_size(struct reader *reader, const struct node *node, uint64_t *bytes)
{
    return !node || size_parse(node->text, bytes) ||
           node_error(reader, node, "expected a size, such as 64KiB, 512MiB or 2GiB");
}

bool read_rate(struct reader *reader, const struct node *node, uint64_t *count, int64_t *period_ms)
{
    return !node || rate_parse(node->text, count, period_ms) ||
           node_error(reader, node, "expected a rate, such as 10/s, 60/min or 100/5m");
}

bool read_ranges(struct reader *reader, const struct node *node,
                 const struct address_range **ranges, size_t *count)
{
    if (!node)
        return true;
    size_t n = node_list_count(node);
    struct address_range *items = READER_NEW(reader, struct address_range, n);
    if (!items)
        return false;
    for (size_t i = 0; i < n; i++) {
        const struct node *item = node_list_item(node, i);
        if (!address_range_parse(slice_trim(item->text), &items[i]))
            return node_error(reader, item, "expected an IP address, or a range like 10.0.0.0/8");
    }
    *ranges = items;
    *count = n;
    return true;
}

bool read_path(struct reader *reader, const struct node *node, const char **path)
{
    struct slice text = {0};
    if (!node)
        return true;
    if (!read_text(reader, node, &text))
        return false;
    const char *start = reader->directory;
    if (slice_take_prefix(&text, SLICE("~/")) || slice_equal(text, SLICE("~"))) {
        if (!reader->home)
            return node_error(reader, node, "'~' needs $HOME, which is not set; write it in full");
        start = reader->home;
        text = slice_equal(text, SLICE("~")) ? SLICE("") : text;
    } else if (slice_starts(text, SLICE("/"))) {
        *path = text.at;
        return true;
    }
    slice_take_prefix(&text, SLICE("./"));
    bool needs_slash = text.len && !slice_ends(slice_of(start), SLICE("/"));
    *path = arena_printf(reader->arena, "%s%s%s", start, needs_slash ? "/" : "", text.at).at;
    return !reader->arena->failed || reader_out_of_memory(reader);
}

bool read_private_path(struct reader *reader, const struct node *node, const char **path)
{
    return !node || (read_path(reader, node, path) && reader_add_private_file(reader, *path));
}

bool reader_add_private_file(struct reader *reader, const char *path)
{
    struct reader_file *file = READER_NEW(reader, struct reader_file, 1);
    if (!file)
        return false;
    *file = (struct reader_file){reader->private_files, path};
    reader->private_files = file;
    return true;
}

bool reader_out_of_memory(struct reader *reader)
{
    return problem_set(reader->problem, "out of memory while loading the policy");
}

void *reader_alloc(struct reader *reader, size_t count, size_t size)
{
    void *memory = arena_array(reader->arena, GREATER(count, 1), size);
    if (!memory)
        reader_out_of_memory(reader);
    return memory;
}

bool reader_on_free(struct reader *reader, void (*release)(void *), void *object)
{
    struct reader_cleanup *cleanup = READER_NEW(reader, struct reader_cleanup, 1);
    if (!cleanup) {
        release(object);
        return false;
    }
    *cleanup = (struct reader_cleanup){reader->cleanups, release, object};
    reader->cleanups = cleanup;
    return true;
}

void reader_release(struct reader *reader)
{
    for (; reader->cleanups; reader->cleanups = reader->cleanups->next)
        reader->cleanups->release(reader->cleanups->object);
    buf_free(&reader->warnings);
}
