/* Finding nodes, and messages about them. node_readers.c has the rest of node.h. */
#include "policy/node.h"

#include "policy/pasted_key.h"

#include <inttypes.h>

enum {
    SPELLING_MAX_BYTES = 48, /* Longer words are neither compared nor quoted whole. */
    WARNINGS_MAX_BYTES = 64 * KIB,
};

static size_t find_pair(const struct node *map, const char *key)
{
    struct slice wanted = slice_of(key);
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
        if (slice_equal(node_key(map, i)->text, wanted))
            return i;
    return SIZE_MAX;
}

const struct node *node_get(const struct node *map, const char *key)
{
    size_t index = find_pair(map, key);
    if (index == SIZE_MAX || node_value(map, index)->kind == NODE_EMPTY)
        return NULL;
    return node_value(map, index);
}

const struct node *node_find_key(const struct node *map, const char *key)
{
    size_t index = find_pair(map, key);
    return index == SIZE_MAX ? NULL : node_key(map, index);
}

size_t node_list_count(const struct node *node)
{
    if (!node || node->kind == NODE_EMPTY)
        return 0;
    return node->kind == NODE_LIST ? node->count : 1;
}

const struct node *node_list_item(const struct node *node, size_t index)
{
    return node->kind == NODE_LIST ? node->items[index] : node;
}

void node_write_place(const struct node *node, struct buf *out)
{
    buf_add_text(out, node->origin);
    if (node->line)
        buf_printf(out, ":%" PRIu32 ":%" PRIu32, node->line, node->column);
}

/* A message may name the file again, and that name stays whole whatever it looks like. */
PRINTF_LIKE(3, 0)
static void write_message(const struct node *at, struct buf *out, const char *format,
                          va_list arguments)
{
    AUTO_BUF struct buf message = {0};
    buf_vprintf(&message, format, arguments);
    out->failed |= message.failed;
    struct slice rest = buf_slice(&message), origin = slice_of(at->origin);
    while (rest.len) {
        size_t len = origin.len ? slice_find(rest, origin) : rest.len;
        write_without_keys(slice_first(rest, len), out);
        rest = slice_after(rest, len);
        if (slice_take_prefix(&rest, origin))
            buf_add(out, origin);
    }
}

bool node_error(struct reader *reader, const struct node *at, const char *format, ...)
{
    AUTO_BUF struct buf text = {0};
    node_write_place(at, &text);
    buf_add_text(&text, ": ");
    va_list arguments;
    va_start(arguments, format);
    write_message(at, &text, format, arguments);
    va_end(arguments);
    return problem_set(reader->problem, "%s", text.failed ? "out of memory" : buf_text(&text));
}

void node_warning(struct reader *reader, const struct node *at, const char *format, ...)
{
    struct buf *out = &reader->warnings;
    if (reader_warnings_full(reader))
        return;
    node_write_place(at, out);
    buf_add_text(out, ": warning: ");
    va_list arguments;
    va_start(arguments, format);
    write_message(at, out, format, arguments);
    va_end(arguments);
    buf_add_byte(out, '\n');
    if (reader_warnings_full(reader))
        buf_printf(out, "%s: warning: further warnings are left out\n", at->origin);
}

bool reader_warnings_full(const struct reader *reader)
{
    return reader->warnings.len >= WARNINGS_MAX_BYTES;
}

/* Edits between two words, in any letter case; a swap of neighbours counts as one. */
static size_t spelling_distance(struct slice a, struct slice b)
{
    size_t cost[SPELLING_MAX_BYTES + 1][SPELLING_MAX_BYTES + 1];
    a = slice_first(a, SPELLING_MAX_BYTES);
    b = slice_first(b, SPELLING_MAX_BYTES);
    for (size_t i = 0; i <= a.len; i++) {
        for (size_t j = 0; j <= b.len; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = cost[i - 1][j - 1];
            best += ascii_lower(a.at[i - 1]) != ascii_lower(b.at[j - 1]);
            best = LESSER(best, LESSER(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a.at[i - 1] == b.at[j - 2] && a.at[i - 2] == b.at[j - 1])
                best = LESSER(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a.len][b.len];
}

bool node_unknown(struct reader *reader, const struct node *at, const char *what,
                  const char *const *known)
{
    struct slice word = slice_first(at->text, SPELLING_MAX_BYTES);
    AUTO_BUF struct buf all = {0};
    const char *nearest = NULL;
    size_t least = LESSER(GREATER(word.len / 2, 2) + 1, GREATER(word.len, 2));
    for (; *known; known++) {
        size_t distance = spelling_distance(word, slice_of(*known));
        if (distance < least) {
            least = distance;
            nearest = *known;
        }
        buf_printf(&all, "%s%s", all.len ? ", " : "", *known);
    }
    /* A distant guess may be wrong, so the choices come with it. */
    if (nearest && least > 1)
        return node_error(reader, at, "unknown %s '%.*s'; did you mean '%s'? The choices are: %s",
                          what, SLICE_ARG(word), nearest, buf_text(&all));
    if (nearest)
        return node_error(reader, at, "unknown %s '%.*s'; did you mean '%s'?", what,
                          SLICE_ARG(word), nearest);
    return node_error(reader, at, "unknown %s '%.*s'; %s%s", what, SLICE_ARG(word),
                      all.len ? "use one of: " : "none is defined", buf_text(&all));
}
