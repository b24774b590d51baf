/* The first line is the operationName. What is found must lie in the document, and must not change
 * when ignored tokens are put around it. */
#include "proxy/filter/graphql/document.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice document = {(const char *)data, size};
    struct slice name = slice_take_item(&document, '\n');
    AUTO_ARENA struct arena arena = {0};
    struct graphql_operation plain, padded;
    if (graphql_select(&arena, document, name, &plain))
        return 0;
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "# mutation { a }\n,");
    buf_add(&text, document);
    buf_add_text(&text, "\n# \"");
    if (text.len > GRAPHQL_DOCUMENT_BYTES)
        return 0;
    INVARIANT(!graphql_select(&arena, buf_slice(&text), name, &padded));
    INVARIANT(plain.kind < GRAPHQL_KINDS && plain.kind == padded.kind);
    const struct graphql_name *other = padded.fields;
    for (const struct graphql_name *field = plain.fields; field; field = field->next) {
        INVARIANT(field->text.len && field->text.at >= document.at &&
                  field->text.at + field->text.len <= document.at + document.len);
        INVARIANT(other && slice_equal(field->text, other->text));
        other = other->next;
    }
    INVARIANT(!other);
    return 0;
}
