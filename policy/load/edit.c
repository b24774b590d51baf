#include "policy/load/edit.h"

static struct node *node_new(struct reader *reader, const struct node *at, enum node_kind kind,
                             size_t item_room)
{
    struct node *node = at ? READER_NEW(reader, struct node, 1) : NULL;
    if (!node)
        return NULL;
    *node = (struct node){kind, at->line, at->column, .origin = at->origin, .text = SLICE("")};
    node->items = READER_NEW(reader, const struct node *, item_room);
    return node->items ? node : NULL;
}

static const struct node *with_text(struct reader *reader, struct node *node, struct slice text)
{
    if (node && reader->arena->failed)
        reader_out_of_memory(reader);
    if (!node || reader->arena->failed)
        return NULL;
    node->text = text;
    return node;
}

const struct node *node_new_text(struct reader *reader, const struct node *at, struct slice text)
{
    return with_text(reader, node_new(reader, at, NODE_TEXT, 0), arena_copy(reader->arena, text));
}

const struct node *node_new_map(struct reader *reader, const struct node *at)
{
    return node_new(reader, at, NODE_MAP, 0);
}

const struct node *node_with(struct reader *reader, const struct node *map, const char *key,
                             const struct node *value)
{
    struct node *copy = map ? node_new(reader, map, NODE_MAP, 2 * (size_t)map->count + 2) : NULL;
    const struct node *new_key = node_new_text(reader, value, slice_of(key));
    if (!copy || !new_key)
        return NULL;
    size_t len = 0;
    for (size_t i = 0; i < map->count; i++) {
        if (slice_equal(node_key(map, i)->text, new_key->text))
            continue;
        copy->items[len++] = node_key(map, i);
        copy->items[len++] = node_value(map, i);
    }
    copy->items[len++] = new_key;
    copy->items[len++] = value;
    copy->count = (uint32_t)(len / 2);
    return copy;
}

const struct node *node_pair(struct reader *reader, const struct node *first,
                             const struct node *second)
{
    struct node *list = second ? node_new(reader, first, NODE_LIST, 2) : NULL;
    if (!list)
        return NULL;
    list->count = 2;
    list->items[0] = first;
    list->items[1] = second;
    return list;
}

const struct node *node_substitute(struct reader *reader, const struct node *node,
                                   const struct node *at, struct slice mark,
                                   struct slice replacement)
{
    if (!node)
        return NULL;
    size_t item_count = node->kind == NODE_MAP ? 2 * node->count : node->count;
    struct node *copy = node_new(reader, at, node->kind, item_count);
    if (!copy)
        return NULL;
    copy->count = node->count;
    for (size_t i = 0; i < item_count; i++) {
        copy->items[i] = node_substitute(reader, node->items[i], at, mark, replacement);
        if (!copy->items[i])
            return NULL;
    }
    struct slice text = node->text;
    size_t start = slice_find(text, mark);
    if (start < text.len)
        text = arena_printf(reader->arena, "%.*s%.*s%s", (int)start, text.at,
                            SLICE_ARG(replacement), slice_after(text, start + mark.len).at);
    return with_text(reader, copy, text);
}
