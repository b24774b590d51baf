#include "proxy/material.h"

void material_add(struct buf *material, enum material_kind kind, struct slice bytes)
{
    INVARIANT(bytes.len <= UINT32_MAX);
    buf_add_byte(material, (char)kind);
    buf_add_u32(material, (uint32_t)bytes.len);
    buf_add(material, bytes);
}

struct slice material_find(struct slice material, enum material_kind kind, size_t index)
{
    uint8_t tag;
    uint32_t length;
    struct slice item;
    while (slice_take_u8(&material, &tag) && slice_take_u32(&material, &length) &&
           slice_take(&material, length, &item))
        if (tag == kind && index-- == 0)
            return item;
    return (struct slice){0};
}
