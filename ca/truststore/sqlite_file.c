/* Page 1 holds the schema, page 2 is the table's root, and each row has a page to itself. Pages are
 * made large enough that nothing overflows. */
#include "ca/truststore/sqlite_file.h"

enum {
    MIN_PAGE_BYTES = 2 * KIB,
    MAX_PAGE_BYTES = 32 * KIB,
    PAGE_RESERVE_BYTES = 160, /* For the file's header, a page's, and a cell's own fields. */
    ROOT_CELL_BYTES = 8,      /* At most, with its pointer. */
    FILE_HEADER_BYTES = 100,
    ROOT_PAGE = 2,
    INTERIOR_PAGE = 0x05,
    LEAF_PAGE = 0x0d,
    TYPE_NULL = 0,
    TYPE_BYTE = 1,
    TYPE_BLOB = 12, /* Add twice the length to either of these. */
    TYPE_TEXT = 13,
};

static void add_varint(struct buf *out, size_t value)
{
    unsigned shift = 0;
    while (value >> shift > 0x7f)
        shift += 7;
    for (; shift; shift -= 7)
        buf_add_byte(out, (char)(0x80 | value >> shift));
    buf_add_byte(out, (char)(value & 0x7f));
}

static void add_value(struct sqlite_row *row, size_t type, struct slice bytes)
{
    add_varint(&row->types, type >= TYPE_BLOB ? type + 2 * bytes.len : type);
    buf_add(&row->values, bytes);
}

void sqlite_row_null(struct sqlite_row *row)
{
    add_value(row, TYPE_NULL, SLICE(""));
}

void sqlite_row_blob(struct sqlite_row *row, struct slice bytes)
{
    add_value(row, TYPE_BLOB, bytes);
}

void sqlite_row_free(struct sqlite_row *row)
{
    buf_free(&row->types);
    buf_free(&row->values);
}

static void pad_to(struct buf *out, size_t length)
{
    size_t missing = length - out->len;
    char *room = missing ? buf_reserve(out, missing) : NULL;
    if (room) {
        memset(room, 0, missing);
        buf_commit(out, missing);
    }
}

static void add_file_header(struct buf *out, size_t page_bytes, size_t pages)
{
    buf_add(out, SLICE("SQLite format 3\0"));
    buf_add_u16(out, (uint16_t)page_bytes);
    buf_add(out, SLICE("\1\1\0\100\40\40")); /* A rollback journal, and the fixed fractions. */
    buf_add_u32(out, 0);                     /* No change has been made. */
    buf_add_u32(out, (uint32_t)pages);
    pad_to(out, 44);
    buf_add_u32(out, 4); /* The schema's format. */
    pad_to(out, 56);
    buf_add_u32(out, 1); /* UTF-8. */
    pad_to(out, FILE_HEADER_BYTES);
}

static void add_page_header(struct buf *out, char kind, size_t cells, size_t content_at)
{
    buf_add_byte(out, kind);
    buf_add_u16(out, 0);
    buf_add_u16(out, (uint16_t)cells);
    buf_add_u16(out, (uint16_t)content_at);
    buf_add_byte(out, 0);
}

/* Cells lie at the end of their page. */
static void finish_page(struct buf *out, size_t page_bytes, const struct buf *cells)
{
    pad_to(out, (out->len / page_bytes + 1) * page_bytes - cells->len);
    buf_add(out, buf_slice(cells));
    out->failed |= cells->failed;
}

static void add_leaf_page(struct buf *out, size_t page_bytes, const struct sqlite_row *row,
                          size_t id)
{
    AUTO_BUF struct buf cell = {0};
    size_t header_bytes = row->types.len + (row->types.len < 0x7f ? 1 : 2); /* Counts itself. */
    add_varint(&cell, header_bytes + row->values.len);
    add_varint(&cell, id);
    add_varint(&cell, header_bytes);
    buf_add(&cell, buf_slice(&row->types));
    buf_add(&cell, buf_slice(&row->values));
    cell.failed |= row->types.failed || row->values.failed;
    add_page_header(out, LEAF_PAGE, 1, page_bytes - cell.len);
    buf_add_u16(out, (uint16_t)(page_bytes - cell.len));
    finish_page(out, page_bytes, &cell);
}

static void add_root_cell(struct buf *cells, size_t id)
{
    buf_add_u32(cells, (uint32_t)(ROOT_PAGE + id));
    add_varint(cells, id);
}

/* Every row's page but the last has a cell; the header points to the last. */
static void add_root_page(struct buf *out, size_t page_bytes, size_t rows)
{
    AUTO_BUF struct buf cells = {0};
    for (size_t id = 1; id < rows; id++)
        add_root_cell(&cells, id);
    size_t content_at = page_bytes - cells.len;
    add_page_header(out, INTERIOR_PAGE, rows - 1, content_at);
    buf_add_u32(out, (uint32_t)(ROOT_PAGE + rows));
    buf_truncate(&cells, 0);
    for (size_t id = 1; id < rows; id++) {
        buf_add_u16(out, (uint16_t)(content_at + cells.len));
        add_root_cell(&cells, id);
    }
    finish_page(out, page_bytes, &cells);
}

bool sqlite_file_write(struct slice table, struct slice create_statement,
                       const struct sqlite_row *rows, size_t count, struct buf *out)
{
    INVARIANT(count >= 2);
    CLEANUP(sqlite_row_free) struct sqlite_row schema = {0};
    add_value(&schema, TYPE_TEXT, SLICE("table"));
    add_value(&schema, TYPE_TEXT, table);
    add_value(&schema, TYPE_TEXT, table);
    add_value(&schema, TYPE_BYTE, (struct slice){&(char){ROOT_PAGE}, 1});
    add_value(&schema, TYPE_TEXT, create_statement);

    size_t needed = GREATER(schema.values.len, count * ROOT_CELL_BYTES);
    for (size_t i = 0; i < count; i++)
        needed = GREATER(needed, rows[i].types.len + rows[i].values.len);
    size_t page_bytes = MIN_PAGE_BYTES;
    while (page_bytes < needed + PAGE_RESERVE_BYTES)
        page_bytes *= 2;
    if (page_bytes > MAX_PAGE_BYTES)
        return false;

    add_file_header(out, page_bytes, ROOT_PAGE + count);
    add_leaf_page(out, page_bytes, &schema, 1);
    add_root_page(out, page_bytes, count);
    for (size_t i = 0; i < count; i++)
        add_leaf_page(out, page_bytes, &rows[i], i + 1);
    return !out->failed;
}
