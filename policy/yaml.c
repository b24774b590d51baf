/* libyaml's events to a tree. An alias shares its anchor's nodes, so memory follows the size of
 * the file; what it would weigh and how deep it would reach if written out are counted instead, so
 * that no later walk of the tree can be made to run long. */
#include "policy/node.h"

#include "base/table.h"

#include <yaml.h>

enum { TEXT_BYTES_A_WEIGHT = 16, FEW_KEYS = 12 };

struct anchor {
    struct table_entry entry;
    const struct node *node;
    size_t weight, height;
};

struct builder {
    struct reader *reader;
    const char *origin;
    struct slice text;
    yaml_parser_t parser;
    yaml_event_t event;
    struct arena scratch;
    struct table anchors;
    struct buf pending; /* Pointers to the finished children of every open collection. */
    size_t weight, deepest;
};

static struct node place(const struct builder *b, yaml_mark_t mark)
{
    return (struct node){
        .origin = b->origin, .line = (uint32_t)mark.line + 1, .column = (uint32_t)mark.column + 1};
}

static struct node place_of_byte(const struct builder *b, size_t offset)
{
    struct node at = place(b, (yaml_mark_t){0});
    struct slice before = slice_first(b->text, offset), line;
    while (slice_take_until(&before, '\n', &line))
        at.line++;
    at.column += (uint32_t)before.len;
    return at;
}

static bool encoding_error(struct builder *b)
{
    struct node at = place_of_byte(b, b->parser.problem_offset);
    return node_error(b->reader, &at, "this is not plain text (%s); save the file as UTF-8",
                      b->parser.problem);
}

static struct slice line_at(struct slice text, size_t index)
{
    struct slice line = {0};
    for (size_t i = 0; i <= index; i++)
        line = slice_take_item(&text, '\n');
    return line;
}

static bool indented_with_tab(struct slice line)
{
    for (size_t i = 0; i < line.len; i++) {
        if (line.at[i] == '\t')
            return true;
        if (line.at[i] != ' ' && line.at[i] != '-' && line.at[i] != '\0')
            break;
    }
    return false;
}

static bool syntax_error(struct builder *b)
{
    const yaml_parser_t *parser = &b->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return reader_out_of_memory(b->reader);
    if (parser->error == YAML_READER_ERROR)
        return encoding_error(b);
    struct node at = place(b, parser->problem_mark), start = place(b, parser->context_mark);
    const char *context = parser->context ? parser->context : "";
    if (strstr(context, "an alias"))
        return node_error(b->reader, &start,
                          "YAML reads a leading * as an alias; put the value in quotes, as in "
                          "\"*.example.com\"");
    if (strstr(context, "quoted scalar"))
        return node_error(b->reader, &start,
                          "%s in this quoted text; close the quote, and use "
                          "'single quotes' around a backslash",
                          parser->problem);
    if (strstr(context, "flow"))
        return node_error(
            b->reader, &at,
            "%s; close the bracket opened on line %u, and put quotes around any value "
            "in it that holds , : ? { } [ or ]",
            parser->problem, start.line);
    struct slice line = line_at(b->text, parser->problem_mark.line);
    if (slice_starts(line, SLICE("```")))
        return node_error(b->reader, &at, "this is a Markdown fence; remove the ``` lines");
    if (indented_with_tab(line) || strstr(parser->problem, "tab character"))
        return node_error(b->reader, &at, "YAML does not allow a tab here; indent with spaces");
    /* It fails to end a key, so libyaml may stumble only on a later line. */
    size_t odd_space = slice_find(b->text, SLICE(":\xc2\xa0"));
    if (odd_space < b->text.len) {
        at = place_of_byte(b, odd_space + 1);
        return node_error(b->reader, &at, "this is a no-break space; type an ordinary one");
    }
    if (strstr(context, "simple key"))
        return node_error(b->reader, &start,
                          "this is neither 'key: value' nor '- item'; add the ':' or the '-', and "
                          "a space after it");
    return node_error(b->reader, &at,
                      "%s; check the indentation and the space after each key's ':', and put "
                      "quotes around a value that holds ': ' or begins with a symbol",
                      parser->problem);
}

static bool advance(struct builder *b)
{
    yaml_event_delete(&b->event);
    return yaml_parser_parse(&b->parser, &b->event) || syntax_error(b);
}

static bool account(struct builder *b, const struct node *at, size_t weight, size_t depth)
{
    b->weight += weight;
    b->deepest = GREATER(b->deepest, depth);
    if (depth > NODE_MAX_DEPTH)
        return node_error(b->reader, at, "nested more than %d deep; flatten it", NODE_MAX_DEPTH);
    if (b->weight > NODE_MAX_WEIGHT)
        return node_error(b->reader, at,
                          "the policy holds more than %d values once its aliases are written out; "
                          "make it smaller",
                          NODE_MAX_WEIGHT);
    return true;
}

static struct anchor *find_anchor(const struct builder *b, struct slice name)
{
    struct table_entry *entry = table_find(&b->anchors, name);
    return entry ? CONTAINER_OF(entry, struct anchor, entry) : NULL;
}

static bool remember(struct builder *b, struct slice name, const struct node *node, size_t weight,
                     size_t height)
{
    struct anchor *anchor = find_anchor(b, name);
    if (!anchor) {
        anchor = ARENA_NEW(&b->scratch, struct anchor, 1);
        if (!anchor || !table_add(&b->anchors, &anchor->entry, name))
            return reader_out_of_memory(b->reader);
    }
    *anchor = (struct anchor){anchor->entry, node, weight, height};
    return true;
}

static const struct node *follow_alias(struct builder *b, size_t depth)
{
    struct node at = place(b, b->event.start_mark);
    const char *name = (const char *)b->event.data.alias.anchor;
    const struct anchor *anchor = find_anchor(b, slice_of(name));
    if (!anchor) {
        node_error(b->reader, &at,
                   "no anchor &%s ends before this alias; define it first, or put "
                   "the value in quotes",
                   name);
        return NULL;
    }
    return account(b, &at, anchor->weight, depth + anchor->height) ? anchor->node : NULL;
}

static bool fill_text(struct builder *b, struct node *node)
{
    struct slice text = {(const char *)b->event.data.scalar.value, b->event.data.scalar.length};
    if (b->event.data.scalar.plain_implicit &&
        (!text.len || slice_equal(text, SLICE("~")) || slice_equal_nocase(text, SLICE("null"))))
        return true;
    if (slice_has_byte(text, '\0'))
        return node_error(b->reader, node, "this text holds a NUL character; remove it");
    node->kind = NODE_TEXT;
    node->unquoted = b->event.data.scalar.plain_implicit;
    if (text.len)
        node->text = arena_copy(b->reader->arena, text);
    if (b->reader->arena->failed)
        return reader_out_of_memory(b->reader);
    return account(b, node, text.len / TEXT_BYTES_A_WEIGHT, 0);
}

/* A mapping as it is put together. A large one also indexes its keys. */
struct pairs {
    struct node *map;
    struct table index;
    struct table_entry *entries;
};

static bool has_key(const struct pairs *pairs, const struct node *key)
{
    if (pairs->entries)
        return table_find(&pairs->index, key->text) != NULL;
    return node_find_key(pairs->map, key->text.at) != NULL;
}

static bool add_pair(struct builder *b, struct pairs *pairs, const struct node *const pair[2])
{
    size_t index = pairs->map->count++;
    pairs->map->items[2 * index] = pair[0];
    pairs->map->items[2 * index + 1] = pair[1];
    return !pairs->entries || table_add(&pairs->index, &pairs->entries[index], pair[0]->text) ||
           reader_out_of_memory(b->reader);
}

static bool is_merge(const struct node *key)
{
    return slice_equal(key->text, SLICE("<<"));
}

/* The mapping's own keys win over merged ones, and earlier merges over later. */
static bool add_pairs(struct builder *b, struct pairs *pairs, const struct node *written)
{
    for (size_t i = 0; i < written->count; i++) {
        const struct node *key = node_key(written, i);
        if (is_merge(key))
            continue;
        if (has_key(pairs, key))
            return node_error(b->reader, key, "the key '%.64s' is repeated; join the two into one",
                              key->text.at);
        if (!add_pair(b, pairs, &written->items[2 * i]))
            return false;
    }
    for (size_t i = 0; i < written->count; i++) {
        const struct node *merged = is_merge(node_key(written, i)) ? node_value(written, i) : NULL;
        for (size_t j = 0; j < node_list_count(merged); j++) {
            const struct node *from = node_list_item(merged, j);
            for (size_t k = 0; k < from->count; k++)
                if (!has_key(pairs, node_key(from, k)) && !add_pair(b, pairs, &from->items[2 * k]))
                    return false;
        }
    }
    return true;
}

static bool count_pairs(struct builder *b, const struct node *written, size_t *most)
{
    *most = written->count;
    for (size_t i = 0; i < written->count; i++) {
        const struct node *key = node_key(written, i);
        if (key->kind != NODE_TEXT)
            return node_error(b->reader, key, "a key must be text; put it in quotes");
        const struct node *merged = is_merge(key) ? node_value(written, i) : NULL;
        for (size_t j = 0; j < node_list_count(merged); j++) {
            if (node_list_item(merged, j)->kind != NODE_MAP)
                return node_error(b->reader, key,
                                  "<< merges mappings only; give it a *alias of one");
            *most += node_list_item(merged, j)->count;
        }
    }
    return true;
}

static bool fill_map(struct builder *b, struct node *node, const struct node *written)
{
    size_t most;
    if (!count_pairs(b, written, &most))
        return false;
    struct pairs pairs = {.map = node};
    node->items = READER_NEW(b->reader, const struct node *, 2 * most);
    if (most > FEW_KEYS)
        pairs.entries = ARENA_NEW(&b->scratch, struct table_entry, most);
    if (!node->items || b->scratch.failed)
        return reader_out_of_memory(b->reader);
    bool added = add_pairs(b, &pairs, written);
    table_free(&pairs.index);
    return added;
}

static const struct node *build(struct builder *b, size_t depth);

static bool fill_collection(struct builder *b, struct node *node, size_t depth)
{
    node->kind = b->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    size_t mark = b->pending.len;
    for (;;) {
        if (!advance(b))
            return false;
        if (b->event.type == YAML_MAPPING_END_EVENT || b->event.type == YAML_SEQUENCE_END_EVENT)
            break;
        const struct node *child = build(b, depth + 1);
        if (!child)
            return false;
        buf_add(&b->pending, (struct slice){(const char *)&child, sizeof child});
    }
    if (b->pending.failed)
        return reader_out_of_memory(b->reader);
    struct slice children = slice_after(buf_slice(&b->pending), mark);
    uint32_t count = (uint32_t)(children.len / sizeof(struct node *));
    bool filled = true;
    if (node->kind == NODE_MAP) {
        struct node written = {.count = count / 2, .items = (const struct node **)children.at};
        filled = fill_map(b, node, &written);
    } else if (count && children.at) {
        node->count = count;
        node->items = READER_NEW(b->reader, const struct node *, count);
        filled = node->items && memcpy(node->items, children.at, children.len);
    }
    buf_truncate(&b->pending, mark);
    return filled;
}

/* The node that begins with the current event, which is left at the node's last. */
static const struct node *build(struct builder *b, size_t depth)
{
    const yaml_event_t *event = &b->event;
    if (event->type == YAML_ALIAS_EVENT)
        return follow_alias(b, depth);
    /* The union's scalar, sequence and mapping members all begin with the anchor and the tag. */
    const char *anchor = (const char *)event->data.scalar.anchor;
    const char *tag = (const char *)event->data.scalar.tag;
    struct slice name = anchor ? arena_copy(&b->scratch, slice_of(anchor)) : SLICE("");
    struct node *node = READER_NEW(b->reader, struct node, 1);
    if (!node)
        return NULL;
    *node = place(b, event->start_mark);
    node->text = SLICE("");
    if (tag && !slice_starts(slice_of(tag), SLICE("tag:yaml.org,2002:"))) {
        node_error(b->reader, node, "YAML reads a leading ! as a tag; put the value in quotes");
        return NULL;
    }
    size_t weight_before = b->weight, deepest_before = b->deepest;
    b->deepest = 0;
    if (!account(b, node, 1, depth))
        return NULL;
    if (!(event->type == YAML_SCALAR_EVENT ? fill_text(b, node) : fill_collection(b, node, depth)))
        return NULL;
    if (name.len && !remember(b, name, node, b->weight - weight_before, b->deepest - depth))
        return NULL;
    b->deepest = GREATER(b->deepest, deepest_before);
    return node;
}

static bool build_documents(struct builder *b, const struct node **root)
{
    struct node *nothing = READER_NEW(b->reader, struct node, 1);
    if (!nothing)
        return false;
    *nothing = place(b, (yaml_mark_t){0});
    *root = nothing;
    while (b->event.type != YAML_STREAM_END_EVENT) {
        bool opens_document = b->event.type == YAML_DOCUMENT_START_EVENT;
        if (!advance(b))
            return false;
        const struct node *document = opens_document ? build(b, 1) : nothing;
        if (!document)
            return false;
        if (document->kind == NODE_EMPTY)
            continue;
        if (*root != nothing)
            return node_error(b->reader, document,
                              "a second YAML document begins here; remove the --- above it");
        *root = document;
    }
    return true;
}

bool node_parse(struct reader *reader, const char *origin, struct slice yaml,
                const struct node **root)
{
    struct builder b = {.reader = reader, .origin = origin, .text = yaml};
    if (!yaml_parser_initialize(&b.parser))
        return reader_out_of_memory(reader);
    yaml_parser_set_input_string(&b.parser, (const unsigned char *)(yaml.len ? yaml.at : ""),
                                 yaml.len);
    /* libyaml knows UTF-16 only by its byte order mark. */
    if (yaml.len >= 2 && !yaml.at[0] != !yaml.at[1])
        yaml_parser_set_encoding(&b.parser,
                                 yaml.at[0] ? YAML_UTF16LE_ENCODING : YAML_UTF16BE_ENCODING);
    bool built = build_documents(&b, root);
    yaml_event_delete(&b.event);
    yaml_parser_delete(&b.parser);
    table_free(&b.anchors);
    buf_free(&b.pending);
    arena_free(&b.scratch);
    return built;
}
