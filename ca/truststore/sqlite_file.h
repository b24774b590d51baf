/* Writes a SQLite database of one table (sqlite.org/fileformat.html). Linking SQLite for this would
 * cost every launch more than all the rest of the trust stores. */
#pragma once

#include "base/buf.h"

/* A row under construction. A zeroed one has no columns yet. */
struct sqlite_row {
    struct buf types, values;
};

void sqlite_row_null(struct sqlite_row *row);
void sqlite_row_blob(struct sqlite_row *row, struct slice bytes);
void sqlite_row_free(struct sqlite_row *row);

/* Fills an empty buf. There must be two rows or more; they get the row ids 1, 2 and so on. False
 * without memory, or if a row or the list of rows does not fit SQLite's largest page. */
MUST_USE bool sqlite_file_write(struct slice table, struct slice create_statement,
                                const struct sqlite_row *rows, size_t count, struct buf *out);
