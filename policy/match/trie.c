#include "policy/match/trie.h"

enum { LITERAL = 63, LONGEST_PREFIX = LITERAL - 1 };

/* Segments are told apart by hash alone. A collision joins two siblings, which a filter may do. */
struct edge_key {
    const struct trie_node *from;
    uint64_t hash;
};

struct trie_edge {
    struct table_entry entry;
    struct edge_key key;
    struct trie_node to;
};

static struct edge_key edge_key(const struct trie_node *from, struct symbols segment, unsigned kind)
{
    struct edge_key key;
    memset(&key, 0, sizeof key); /* Any padding is hashed too. */
    key.from = from;
    key.hash = 0xcbf29ce484222325U + kind; /* FNV-1a */
    for (size_t i = 0; i < (kind == LITERAL ? segment.len : kind); i++)
        key.hash = (key.hash ^ symbol_fold(segment.at[i])) * 0x100000001b3U;
    return key;
}

static struct slice key_bytes(const struct edge_key *key)
{
    return (struct slice){(const char *)key, sizeof *key};
}

static struct trie_edge *find_edge(const struct table *edges, struct edge_key key)
{
    struct trie_edge *first = key.from->first_edge;
    if (first && first->key.hash == key.hash)
        return first;
    struct table_entry *entry =
        key.from->has_more_edges ? table_find(edges, key_bytes(&key)) : NULL;
    return entry ? CONTAINER_OF(entry, struct trie_edge, entry) : NULL;
}

static unsigned edge_kind(struct symbols segment)
{
    for (size_t i = 0; i < segment.len; i++)
        if (segment.at[i] == SYMBOL_STAR)
            return (unsigned)LESSER(i, LONGEST_PREFIX);
    return LITERAL;
}

struct trie_item **trie_place(struct table *edges, struct trie_node *root, struct symbols pattern,
                              struct arena *arena)
{
    struct trie_node *node = root;
    for (struct symbols segment; symbols_take_segment(&pattern, &segment);) {
        if (segment_is_any_depth(segment))
            return &node->continuing;
        unsigned kind = edge_kind(segment);
        struct edge_key key = edge_key(node, segment, kind);
        struct trie_edge *edge = find_edge(edges, key);
        if (!edge) {
            edge = ARENA_NEW(arena, struct trie_edge, 1);
            if (!edge)
                return NULL;
            memcpy(&edge->key, &key, sizeof key);
            node->has_more_edges = node->first_edge != NULL;
            if (!node->first_edge)
                node->first_edge = edge;
            else if (!table_add(edges, &edge->entry, key_bytes(&edge->key)))
                return NULL;
        }
        node->edge_kinds |= UINT64_C(1) << kind;
        node = &edge->to;
    }
    return &node->ending;
}

bool trie_list_add(struct trie_item **list, void *value, struct arena *arena)
{
    struct trie_item *item = ARENA_NEW(arena, struct trie_item, 1);
    if (!item)
        return false;
    *item = (struct trie_item){*list, value};
    *list = item;
    return true;
}

static void visit_list(const struct trie_item *item, trie_visitor *visit, void *context)
{
    for (; item; item = item->next)
        visit(item->value, context);
}

/* Recurses no deeper than the longest pattern, whatever the text. */
void trie_visit(const struct table *edges, const struct trie_node *root, struct symbols text,
                trie_visitor *visit, void *context)
{
    visit_list(root->continuing, visit, context);
    if (!text.len)
        visit_list(root->ending, visit, context);
    struct symbols segment;
    if (!root->edge_kinds || !symbols_take_segment(&text, &segment))
        return;
    for (uint64_t kinds = root->edge_kinds; kinds; kinds &= kinds - 1) {
        unsigned kind = (unsigned)__builtin_ctzll(kinds);
        if (kind != LITERAL && kind > segment.len)
            continue;
        const struct trie_edge *edge = find_edge(edges, edge_key(root, segment, kind));
        if (edge)
            trie_visit(edges, &edge->to, text, visit, context);
    }
}
