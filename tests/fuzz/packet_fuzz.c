/* Whatever packet a sandbox sends, its summary names an address that can be read back. */
#include "sandbox/net/packets.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct packet_summary summary;
    struct endpoint to;
    if (packet_summarise((struct slice){(const char *)data, size}, &summary))
        INVARIANT(summary.protocol[0] &&
                  (address_parse(slice_of(summary.destination), &to.address) ||
                   endpoint_parse(slice_of(summary.destination), &to)));
    return 0;
}
