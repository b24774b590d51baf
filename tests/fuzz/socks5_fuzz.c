#include "proxy/conn/socks5.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice rest = {(const char *)data, size}, user, password;
    enum socks5_method method;
    struct host host, again;
    uint16_t port;
    if (socks5_take_methods(&rest, &method) != SOCKS5_TAKEN ||
        (method == SOCKS5_LOGIN && socks5_take_login(&rest, &user, &password) != SOCKS5_TAKEN) ||
        socks5_take_connect(&rest, &host, &port) != SOCKS5_TAKEN)
        return 0;
    INVARIANT(port != 0 && host_parse(host_slice(&host), &again));
    INVARIANT(strcmp(host.text, again.text) == 0);
    return 0;
}
