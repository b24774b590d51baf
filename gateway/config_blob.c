#include "gateway/config_blob.h"

void config_blob_add(struct buf *config_blob, enum config_blob_kind kind, struct slice bytes)
{
    INVARIANT(bytes.len <= UINT32_MAX);
    buf_add_byte(config_blob, (char)kind);
    buf_add_u32(config_blob, (uint32_t)bytes.len);
    buf_add(config_blob, bytes);
}

struct slice config_blob_find(struct slice config_blob, enum config_blob_kind kind, size_t index)
{
    uint8_t tag;
    uint32_t length;
    struct slice item;
    while (slice_take_u8(&config_blob, &tag) && slice_take_u32(&config_blob, &length) &&
           slice_take(&config_blob, length, &item))
        if (tag == kind && index-- == 0)
            return item;
    return (struct slice){0};
}
