#include "audit/read/rows.h"

#include "audit/chain/link.h"
#include "base/encoding.h"

_Static_assert(ROWS_POINTS > 2 * (ROWS_GROUPS + ROWS_ALIKE_GROUPS), "each group needs a point");

enum { LONGEST_SPAN_BITS = 62 };

/* The text that `input` points to follows it. */
struct row {
    struct link link;
    struct table_entry entry; /* A group's. */
    enum row_level level;
    uint64_t id, changed;
    struct row_input input;
    struct row_point *points; /* A group's, by time. */
    size_t point_count, point_capacity;
};

static struct slice copy_to(char **room, struct slice text)
{
    struct slice copy = {*room, text.len};
    if (text.len)
        *room = mempcpy(*room, text.at, text.len);
    return copy;
}

/* A single row's id is even. A group's is one more than that of the row that began it. */
static struct row *row_new(const struct row_input *input, enum row_level level, uint64_t id)
{
    struct row *row =
        must_have(malloc(sizeof *row + input->line.len + input->key.len + input->host.len));
    *row = (struct row){.level = level, .id = id, .input = *input};
    char *room = (char *)(row + 1);
    row->input.key = copy_to(&room, input->key);
    row->input.line = copy_to(&room, input->line);
    row->input.host = copy_to(&room, input->host);
    return row;
}

static void point_absorb(struct row_point *point, const struct row_point *other)
{
    point->first_ms = LESSER(point->first_ms, other->first_ms);
    point->last_ms = GREATER(point->last_ms, other->last_ms);
    point->count += other->count;
    point->peak = GREATER(point->peak, other->peak);
    for (size_t sum = 0; sum < ROW_SUMS; sum++)
        point->sums[sum] += other->sums[sum];
}

static int64_t span_of(const struct rows *rows, const struct row_point *point)
{
    return GREATER(point->last_ms, 0) >> rows->span_bits;
}

static void double_spans(struct rows *rows, uint64_t serial)
{
    INVARIANT(rows->span_bits++ < LONGEST_SPAN_BITS);
    LIST_EACH (link, &rows->groups) {
        struct row *group = CONTAINER_OF(link, struct row, link);
        size_t kept = 1;
        for (size_t i = 1; i < group->point_count; i++) {
            if (span_of(rows, &group->points[i]) == span_of(rows, &group->points[kept - 1]))
                point_absorb(&group->points[kept - 1], &group->points[i]);
            else
                group->points[kept++] = group->points[i];
        }
        if (kept == group->point_count)
            continue;
        rows->point_count -= group->point_count - kept;
        group->point_count = group->point_capacity = kept;
        group->points = must_have(reallocarray(group->points, kept, sizeof *group->points));
        group->changed = serial;
    }
}

static void add_point(struct rows *rows, struct row *group, const struct row_point *point)
{
    size_t at = group->point_count;
    while (at && span_of(rows, &group->points[at - 1]) > span_of(rows, point))
        at--;
    if (at && span_of(rows, &group->points[at - 1]) == span_of(rows, point)) {
        point_absorb(&group->points[at - 1], point);
        return;
    }
    if (group->point_count == group->point_capacity) {
        group->point_capacity += group->point_capacity / 2 + 1;
        group->points =
            must_have(reallocarray(group->points, group->point_capacity, sizeof *point));
    }
    memmove(&group->points[at + 1], &group->points[at], (group->point_count - at) * sizeof *point);
    group->points[at] = *point;
    group->point_count++;
    rows->point_count++;
}

static struct row *group_new(struct rows *rows, const struct row *single, enum row_level level)
{
    struct row_input input = single->input;
    input.key.len = input.key_lengths[level];
    input.line.len = level == ROW_ALIKE ? input.line.len : 0;
    input.host.len = level >= ROW_SUBJECT ? input.host.len : 0;
    struct row *group = row_new(&input, level, single->id + 1);
    if (!table_add(&rows->by_key[level], &group->entry, group->input.key))
        must_have(NULL);
    list_append(&rows->groups, &group->link);
    rows->counts[level]++;
    return group;
}

static struct row *group_for(struct rows *rows, const struct row *single)
{
    const struct row_input *input = &single->input;
    const size_t most[] = {[ROW_CLASS] = SIZE_MAX,
                           [ROW_SANDBOX] = ROWS_GROUPS,
                           [ROW_SUBJECT] = rows->max_subjects,
                           [ROW_ALIKE] = ROWS_ALIKE_GROUPS};
    for (enum row_level level = ROW_ALIKE;; level--) {
        size_t length = input->key_lengths[level];
        if (!length || (level == ROW_ALIKE && input->line.len > ROWS_ALIKE_LINE_BYTES))
            continue;
        struct table_entry *entry =
            table_find(&rows->by_key[level], slice_first(input->key, length));
        if (entry)
            return CONTAINER_OF(entry, struct row, entry);
        if (rows->counts[level] < most[level])
            return group_new(rows, single, level);
    }
}

/* The oldest row has left the cache by the time that it is grouped. Its key follows it directly. */
static void prefetch_oldest(const struct rows *rows)
{
    enum { CACHE_LINE_BYTES = 64, LINES = 8 };
    for (size_t i = 0; i < LINES; i++)
        __builtin_prefetch((const char *)rows->singles.next + i * CACHE_LINE_BYTES);
}

static void group_oldest(struct rows *rows, uint64_t serial)
{
    struct row *single = CONTAINER_OF(list_pop(&rows->singles), struct row, link);
    prefetch_oldest(rows);
    rows->counts[ROW_SINGLE]--;
    rows->single_bytes -= single->input.line.len;
    struct row *group = group_for(rows, single);
    add_point(rows, group, &single->input.point);
    group->changed = serial;
    free(single);
    while (group->point_count > ROWS_GROUP_POINTS || rows->point_count > ROWS_POINTS)
        double_spans(rows, serial);
}

void rows_add(struct rows *rows, const struct row_input *input, uint64_t serial)
{
    INVARIANT(input->key_lengths[ROW_CLASS]);
    struct row *row = row_new(input, ROW_SINGLE, serial * 2);
    row->changed = serial;
    list_append(&rows->singles, &row->link);
    rows->counts[ROW_SINGLE]++;
    rows->single_bytes += input->line.len;
    while (rows->counts[ROW_SINGLE] > rows->max_singles || rows->single_bytes > ROWS_SINGLE_BYTES)
        group_oldest(rows, serial);
}

/* Most are whole, and printf takes many times as long over those. */
static void write_number(char before, double value, struct buf *out)
{
    static const double exact_below = 1e15;
    buf_add_byte(out, before);
    if (value >= 0 && value < exact_below && value == (double)(uint64_t)value)
        buf_add_decimal(out, (uint64_t)value);
    else
        buf_printf(out, "%.15g", value);
}

/* [last, length, count, peak, sum...], without the zeros at its end. */
static void write_point(const struct row_point *point, int64_t start_ms, struct buf *out)
{
    buf_add_byte(out, ',');
    write_number('[', (double)(point->last_ms - start_ms), out);
    write_number(',', (double)(point->last_ms - point->first_ms), out);
    write_number(',', point->count, out);
    write_number(',', point->peak, out);
    size_t used = ROW_SUMS;
    while (used && point->sums[used - 1] == 0)
        used--;
    for (size_t sum = 0; sum < used; sum++)
        write_number(',', point->sums[sum], out);
    buf_add_byte(out, ']');
}

/* The event without its closing brace, and without `chain`, which only `yett log --verify` uses. */
static struct slice members_of(struct slice line)
{
    struct chain_link link;
    return link_parse(line, &link) ? link.event : link_event_of(line);
}

static void write_row(const struct row *row, int64_t start_ms, struct buf *out)
{
    buf_printf(out, "\n[%llu,%d,", (unsigned long long)row->id, (int)row->level);
    json_quote(out, row->input.host);
    buf_add_byte(out, ',');
    buf_add(out, row->level >= ROW_ALIKE ? members_of(row->input.line) : row->input.key);
    buf_add_byte(out, '}');
    if (row->level == ROW_SINGLE)
        write_point(&row->input.point, start_ms, out);
    for (size_t i = 0; i < row->point_count; i++)
        write_point(&row->points[i], start_ms, out);
    buf_add_byte(out, ']');
}

void rows_write(const struct rows *rows, uint64_t since, int64_t start_ms, struct buf *out)
{
    const struct link *lists[] = {&rows->groups, &rows->singles};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        LIST_EACH (link, lists[i]) {
            const struct row *row = CONTAINER_OF(link, struct row, link);
            if (row->changed > since)
                write_row(row, start_ms, out);
            else
                buf_add_decimal(out, row->id);
            buf_add_byte(out, ',');
        }
    }
}

void rows_free(struct rows *rows)
{
    for (struct link *link;
         (link = list_pop(&rows->singles)) || (link = list_pop(&rows->groups));) {
        struct row *row = CONTAINER_OF(link, struct row, link);
        free(row->points);
        free(row);
    }
    for (size_t level = 0; level < COUNT_OF(rows->by_key); level++)
        table_free(&rows->by_key[level]);
}
