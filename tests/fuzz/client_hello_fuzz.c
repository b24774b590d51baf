#include "proxy/conn/client_hello.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    struct host whole, early;
    enum hello_result result = client_hello_read(input, &whole);
    /* What the first half already decides, the rest cannot change. */
    enum hello_result early_result = client_hello_read(slice_first(input, size / 2), &early);
    INVARIANT(early_result == HELLO_INCOMPLETE || early_result == result);
    INVARIANT(early_result != HELLO_READ || strcmp(whole.text, early.text) == 0);
    return 0;
}
