#include "proxy/conn/socks5.h"

enum { LOGIN_VERSION = 1, COMMAND_CONNECT = 1 };
enum { ADDRESS_V4 = 1, ADDRESS_NAME = 3, ADDRESS_V6 = 4 };
enum {
    REPLY_SUCCEEDED = 0,
    REPLY_FAILURE = 1,
    REPLY_NOT_ALLOWED = 2,
    REPLY_HOST_UNREACHABLE = 4,
    REPLY_REFUSED = 5,
    REPLY_UNSUPPORTED = 7,
};

static enum socks5_result take_expected(struct slice *rest, uint8_t expected)
{
    uint8_t byte;
    if (!slice_take_u8(rest, &byte))
        return SOCKS5_INCOMPLETE;
    return byte == expected ? SOCKS5_TAKEN : SOCKS5_INVALID;
}

enum socks5_result socks5_take_methods(struct slice *rest, enum socks5_method *chosen)
{
    struct slice after = *rest, methods;
    enum socks5_result result = take_expected(&after, SOCKS5_VERSION);
    if (result != SOCKS5_TAKEN)
        return result;
    if (!slice_take_counted(&after, &methods))
        return SOCKS5_INCOMPLETE;
    *chosen = slice_has_byte(methods, SOCKS5_LOGIN)      ? SOCKS5_LOGIN
              : slice_has_byte(methods, SOCKS5_NO_LOGIN) ? SOCKS5_NO_LOGIN
                                                         : SOCKS5_NO_METHOD;
    *rest = after;
    return SOCKS5_TAKEN;
}

enum socks5_result socks5_take_login(struct slice *rest, struct slice *user, struct slice *password)
{
    struct slice after = *rest;
    enum socks5_result result = take_expected(&after, LOGIN_VERSION);
    if (result != SOCKS5_TAKEN)
        return result;
    if (!slice_take_counted(&after, user) || !slice_take_counted(&after, password))
        return SOCKS5_INCOMPLETE;
    *rest = after;
    return SOCKS5_TAKEN;
}

static enum socks5_result take_host(struct slice *rest, struct host *host)
{
    uint8_t type;
    uint32_t v4;
    struct slice bytes;
    struct address address;
    if (!slice_take_u8(rest, &type))
        return SOCKS5_INCOMPLETE;
    switch (type) {
    case ADDRESS_NAME:
        if (!slice_take_counted(rest, &bytes))
            return SOCKS5_INCOMPLETE;
        return host_parse(bytes, host) ? SOCKS5_TAKEN : SOCKS5_INVALID;
    case ADDRESS_V4:
        if (!slice_take_u32(rest, &v4))
            return SOCKS5_INCOMPLETE;
        address = address_from_v4(v4);
        break;
    case ADDRESS_V6:
        if (!slice_take(rest, sizeof address.bytes, &bytes))
            return SOCKS5_INCOMPLETE;
        memcpy(address.bytes, bytes.at, bytes.len);
        break;
    default:
        return SOCKS5_INVALID;
    }
    host_from_address(&address, host);
    return SOCKS5_TAKEN;
}

enum socks5_result socks5_take_connect(struct slice *rest, struct host *host, uint16_t *port)
{
    static const uint8_t start[] = {SOCKS5_VERSION, COMMAND_CONNECT, 0};
    struct slice after = *rest;
    enum socks5_result result = SOCKS5_TAKEN;
    for (size_t i = 0; i < sizeof start && result == SOCKS5_TAKEN; i++)
        result = take_expected(&after, start[i]);
    if (result == SOCKS5_TAKEN)
        result = take_host(&after, host);
    if (result != SOCKS5_TAKEN)
        return result;
    if (!slice_take_u16(&after, port))
        return SOCKS5_INCOMPLETE;
    if (*port == 0)
        return SOCKS5_INVALID;
    *rest = after;
    return SOCKS5_TAKEN;
}

void socks5_write_method(struct buf *out, enum socks5_method method)
{
    buf_add_byte(out, SOCKS5_VERSION);
    buf_add_byte(out, (char)method);
}

void socks5_write_login_result(struct buf *out, bool accepted)
{
    buf_add_byte(out, LOGIN_VERSION);
    buf_add_byte(out, (char)!accepted);
}

static char reply_code(enum fault fault)
{
    if (fault == FAULT_NONE)
        return REPLY_SUCCEEDED;
    if (fault == FAULT_CONNECT)
        return REPLY_REFUSED;
    switch (fault_status(fault)) {
    case 400:
        return REPLY_UNSUPPORTED;
    case 502:
    case 504:
        return REPLY_HOST_UNREACHABLE;
    case 503:
        return REPLY_FAILURE;
    default:
        return REPLY_NOT_ALLOWED;
    }
}

void socks5_write_reply(struct buf *out, enum fault fault)
{
    /* The bound address is left as 0.0.0.0:0: the gateway's own is kept from the sandbox. */
    char reply[10] = {SOCKS5_VERSION, reply_code(fault), 0, ADDRESS_V4};
    buf_add(out, (struct slice){reply, sizeof reply});
}
