#include "policy/pattern/host.h"

struct symbols host_symbols(struct slice name, uint16_t out[HOST_MAX_SYMBOLS])
{
    INVARIANT(name.len <= HOST_MAX_BYTES);
    size_t len = 0;
    while (name.len) {
        size_t start = name.len;
        while (start && name.at[start - 1] != '.')
            start--;
        struct slice label = slice_after(name, start);
        name = slice_first(name, start ? start - 1 : 0);
        out[len++] = SYMBOL_SEPARATOR;
        if (!slice_starts(label, SLICE("*"))) {
            for (size_t i = 0; i < label.len; i++)
                out[len++] = (uint8_t)label.at[i];
            continue;
        }
        out[len++] = SYMBOL_STAR;
        if (label.len > 1 && !name.len) {
            out[len++] = SYMBOL_SEPARATOR;
            out[len++] = SYMBOL_ANY_DEPTH;
        }
    }
    return (struct symbols){out, len};
}

bool host_pattern_matches(struct slice pattern, const struct host *host)
{
    if (host->is_address || !slice_has_byte(pattern, '*'))
        return slice_equal(pattern, host_slice(host));
    uint16_t wanted[HOST_MAX_SYMBOLS], found[HOST_MAX_SYMBOLS];
    return glob_matches(host_symbols(pattern, wanted), host_symbols(host_slice(host), found),
                        MATCH_STRICT);
}
