#include "base/fault.h"

static const struct {
    unsigned status;
    const char *name, *proxy_status;
} faults[FAULT_COUNT] = {{200, "", ""},
#define X(symbol, status, name, proxy_status) {status, name, proxy_status},
                         FAULT_LIST(X)
#undef X
};

unsigned fault_status(enum fault fault)
{
    return faults[fault].status;
}

const char *fault_name(enum fault fault)
{
    return faults[fault].name;
}

const char *fault_proxy_status(enum fault fault)
{
    return faults[fault].proxy_status;
}
