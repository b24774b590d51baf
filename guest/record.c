#include "guest/record.h"

#include "guest/fields.h"

#define RECORD(member) offsetof(struct guest_record, member)
static const struct guest_field table[] = {
    {RECORD(kind), GUEST_FIELD_NUMBER, GUEST_ATTRIBUTES_CHANGED},
    {RECORD(path), GUEST_FIELD_TEXT},
    {RECORD(mode), GUEST_FIELD_NUMBER, UINT16_MAX},
    {RECORD(size), GUEST_FIELD_NUMBER, INT64_MAX},
    {RECORD(uid), GUEST_FIELD_NUMBER, UINT32_MAX},
    {RECORD(gid), GUEST_FIELD_NUMBER, UINT32_MAX},
    {RECORD(modified_seconds), GUEST_FIELD_NUMBER, UINT64_MAX},
    {RECORD(modified_nanoseconds), GUEST_FIELD_NUMBER, 999999999},
    {RECORD(owner), GUEST_FIELD_TEXT},
    {RECORD(group), GUEST_FIELD_TEXT},
    {RECORD(link_target), GUEST_FIELD_TEXT},
    {RECORD(target_mode), GUEST_FIELD_NUMBER, UINT16_MAX},
    {RECORD(attributes), GUEST_FIELD_PAIRS},
    {RECORD(content), GUEST_FIELD_BYTES},
    {RECORD(full_path), GUEST_FIELD_TEXT},
};
static const struct guest_fields fields = {table, COUNT_OF(table)};

bool guest_record_add(struct buf *out, const struct guest_record *record)
{
    size_t size = guest_fields_size(fields, record);
    if (size > GUEST_MAX_RECORD_BYTES)
        return false;
    buf_add_u32(out, (uint32_t)size);
    guest_fields_add(out, fields, record);
    return true;
}

enum guest_parse guest_record_take(struct slice *rest, struct guest_record *record)
{
    struct slice bytes = *rest, body;
    uint32_t len;
    if (!slice_take_u32(&bytes, &len))
        return GUEST_INCOMPLETE;
    if (len > GUEST_MAX_RECORD_BYTES)
        return GUEST_INVALID;
    if (!slice_take(&bytes, len, &body))
        return GUEST_INCOMPLETE;
    *record = (struct guest_record){
        .path = "", .owner = "", .group = "", .link_target = "", .full_path = ""};
    if (!guest_fields_parse(body, fields, record) || !record->kind)
        return GUEST_INVALID;
    *rest = bytes;
    return GUEST_PARSED;
}
