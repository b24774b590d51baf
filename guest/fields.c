#include "guest/fields.h"

#include <endian.h>

enum { FIELD_HEADER_BYTES = 5 };

/* Empty if the field is absent. A number's bytes are put in `number`. */
static struct slice wire_value(const struct guest_field *field, const void *object,
                               uint64_t *number)
{
    const void *member = (const char *)object + field->offset;
    if (field->kind == GUEST_FIELD_NUMBER) {
        *number = htobe64(*(const uint64_t *)member);
        return (struct slice){(const char *)number, *number ? sizeof *number : 0};
    }
    if (field->kind == GUEST_FIELD_TEXT) {
        const char *text = *(const char *const *)member;
        return (struct slice){text, text ? strlen(text) + 1 : 0};
    }
    return *(const struct slice *)member;
}

size_t guest_fields_size(struct guest_fields fields, const void *object)
{
    size_t size = 0;
    for (size_t key = 0; key < fields.count; key++) {
        uint64_t number;
        size_t len = wire_value(&fields.at[key], object, &number).len;
        size += len ? FIELD_HEADER_BYTES + len : 0;
    }
    return size;
}

void guest_fields_add(struct buf *out, struct guest_fields fields, const void *object)
{
    for (size_t key = 0; key < fields.count; key++) {
        uint64_t number;
        struct slice value = wire_value(&fields.at[key], object, &number);
        if (!value.len)
            continue;
        buf_add_byte(out, (char)key);
        buf_add_u32(out, (uint32_t)value.len);
        buf_add(out, value);
    }
}

static bool is_list(struct slice rest, bool of_pairs)
{
    for (struct slice item; rest.len;)
        if (!slice_take_until(&rest, '\0', &item) ||
            (of_pairs && (!slice_has_byte(item, '=') || item.at[0] == '=')))
            return false;
    return true;
}

static bool store(const struct guest_field *field, struct slice value, void *member)
{
    uint32_t high, low;
    switch (field->kind) {
    case GUEST_FIELD_NUMBER:
        if (!slice_take_u32(&value, &high) || !slice_take_u32(&value, &low) || value.len)
            return false;
        *(uint64_t *)member = (uint64_t)high << 32 | low;
        return *(uint64_t *)member <= field->most;
    case GUEST_FIELD_TEXT:
        *(const char **)member = value.at;
        return slice_find_byte(value, '\0') + 1 == value.len;
    case GUEST_FIELD_BYTES:
        *(struct slice *)member = value;
        return true;
    case GUEST_FIELD_LIST:
    case GUEST_FIELD_PAIRS:
        *(struct slice *)member = value;
        return is_list(value, field->kind == GUEST_FIELD_PAIRS);
    }
    return false;
}

bool guest_fields_parse(struct slice bytes, struct guest_fields fields, void *object)
{
    /* Keys rise, so none comes twice. */
    for (size_t least = 0; bytes.len;) {
        uint8_t key;
        uint32_t len;
        struct slice value;
        if (!slice_take_u8(&bytes, &key) || key < least || key >= fields.count ||
            !slice_take_u32(&bytes, &len) || !slice_take(&bytes, len, &value) ||
            !store(&fields.at[key], value, (char *)object + fields.at[key].offset))
            return false;
        least = key + 1U;
    }
    return true;
}
