/* Lists of templates, builds and snapshots in pages, the newest first. A row is [position, item],
 * and a page's token is its last position. */
#include "api/routes/routes.h"

#include <inttypes.h>

void page_add(json_t *rows, int64_t created_ms, const char *id, json_t *item)
{
    json_t *position = json_sprintf("%016" PRId64 "_%s", created_ms, id);
    json_array_append_new(rows, must_have(json_pack("[oo]", position, item)));
}

struct row {
    const char *position;
    json_t *item;
};

static int compare_rows(const void *first, const void *second)
{
    return strcmp(((const struct row *)second)->position, ((const struct row *)first)->position);
}

json_t *page_take(struct api_request *r, const json_t *rows, int64_t usual_limit)
{
    const char *token = api_query(r, "nextToken");
    int64_t limit = usual_limit;
    if (!api_query_number(r, "limit", 1, PAGE_MOST, &limit))
        return NULL;
    if (token && *token && token[strspn(token, "0123456789")] != '_') {
        api_fail(r, 400, "\"nextToken\" must be the X-Next-Token of an earlier page");
        return NULL;
    }
    AUTO_FREE struct row *sorted = must_calloc(json_array_size(rows) + 1, sizeof *sorted);
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *pair = json_array_get(rows, i);
        struct row row = {json_string_value(json_array_get(pair, 0)), json_array_get(pair, 1)};
        if (!token || !*token || strcmp(row.position, token) < 0)
            sorted[count++] = row;
    }
    qsort(sorted, count, sizeof *sorted, compare_rows);
    json_t *page = must_have(json_array());
    for (size_t i = 0; i < LESSER(count, (size_t)limit); i++)
        json_array_append(page, sorted[i].item);
    if (count > (size_t)limit)
        api_reply_header(r, "X-Next-Token", slice_of(sorted[limit - 1].position));
    return page;
}
