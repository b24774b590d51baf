/* A name that parses is safe in a URL, and means the same in its full and its short form. */
#include "image/format/reference.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_means(const char *text, const struct reference *expected)
{
    struct reference again;
    struct problem problem;
    INVARIANT(reference_parse(slice_of(text), &again, &problem));
    INVARIANT(strcmp(again.text, expected->text) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reference reference;
    struct problem problem;
    if (!reference_parse((struct slice){(const char *)data, size}, &reference, &problem))
        return 0;
    check_means(reference.text, &reference);
    check_means(reference_shorten(reference.text), &reference);
    INVARIANT(!strpbrk(reference.text, "?#%\\\" \r\n") && !strstr(reference.text, "/."));
    return 0;
}
