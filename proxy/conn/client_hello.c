#include "proxy/conn/client_hello.h"

enum {
    RECORD_HANDSHAKE = 22,
    RECORD_MAX_BYTES = 16 * KIB,
    MESSAGE_CLIENT_HELLO = 1,
    VERSION_AND_RANDOM_BYTES = 2 + 32,
    EXTENSION_SERVER_NAME = 0,
    NAME_TYPE_HOST = 0,
};

bool client_hello_begins(struct slice bytes)
{
    return bytes.len && bytes.at[0] == RECORD_HANDSHAKE;
}

static bool take_vector16(struct slice *rest, struct slice *vector)
{
    uint16_t len;
    return slice_take_u16(rest, &len) && slice_take(rest, len, vector);
}

/* RFC 6066 section 3. */
static bool read_server_name(struct slice extension, struct host *name)
{
    struct slice list, text;
    uint8_t type;
    return take_vector16(&extension, &list) && !extension.len && slice_take_u8(&list, &type) &&
           type == NAME_TYPE_HOST && take_vector16(&list, &text) && !list.len &&
           host_parse(text, name);
}

/* RFC 8446 section 4.1.2. */
static bool read_message(struct slice rest, struct host *name)
{
    struct slice skipped, extensions = {0}, extension;
    uint16_t type;
    if (!slice_take(&rest, VERSION_AND_RANDOM_BYTES, &skipped) ||
        !slice_take_counted(&rest, &skipped) || !take_vector16(&rest, &skipped) ||
        !slice_take_counted(&rest, &skipped) || (rest.len && !take_vector16(&rest, &extensions)) ||
        rest.len)
        return false;
    while (extensions.len) {
        if (!slice_take_u16(&extensions, &type) || !take_vector16(&extensions, &extension))
            return false;
        if (type == EXTENSION_SERVER_NAME && (name->len || !read_server_name(extension, name)))
            return false;
    }
    return true;
}

/* RFC 8446 section 5.1: a message may be split over records, of which none is empty. */
static enum hello_result take_record(struct slice *rest, struct slice *fragment)
{
    uint8_t type;
    uint16_t version, len;
    if (!slice_take_u8(rest, &type) || !slice_take_u16(rest, &version) ||
        !slice_take_u16(rest, &len))
        return HELLO_INCOMPLETE;
    if (type != RECORD_HANDSHAKE || version >> 8 != 3 || len == 0 || len > RECORD_MAX_BYTES)
        return HELLO_INVALID;
    return slice_take(rest, len, fragment) ? HELLO_READ : HELLO_INCOMPLETE;
}

enum hello_result client_hello_read(struct slice bytes, struct host *name)
{
    AUTO_BUF struct buf joined = {0};
    struct slice rest = slice_first(bytes, CLIENT_HELLO_BYTES), fragment, message;
    enum hello_result result;
    *name = (struct host){0};
    while ((result = take_record(&rest, &fragment)) == HELLO_READ) {
        buf_add(&joined, fragment);
        struct slice handshake = buf_slice(&joined);
        uint32_t header;
        if (!slice_take_u32(&handshake, &header))
            continue;
        uint32_t len = header & 0xffffff;
        if (header >> 24 != MESSAGE_CLIENT_HELLO || len > CLIENT_HELLO_BYTES || joined.failed)
            return HELLO_INVALID;
        if (slice_take(&handshake, len, &message))
            return read_message(message, name) ? HELLO_READ : HELLO_INVALID;
    }
    return bytes.len >= CLIENT_HELLO_BYTES ? HELLO_INVALID : result;
}
