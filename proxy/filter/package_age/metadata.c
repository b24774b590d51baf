#include "proxy/filter/package_age/metadata.h"

enum fault metadata_hold(struct held_metadata *held, struct exchange *x, struct slice bytes)
{
    held->charge += bytes.len;
    size_t others = atomic_fetch_add(&x->tenant->held_bytes, bytes.len);
    if (held->charge > METADATA_BYTES) {
        exchange_refuse(x, FAULT_PACKAGE_AGE_UNKNOWN, "this package's metadata is over %d MiB",
                        METADATA_BYTES / MIB);
        return exchange_hint(x, "list the package under `min_age.except`");
    }
    if (others + bytes.len > HELD_SANDBOX_BYTES) {
        exchange_refuse(x, FAULT_TOO_MANY,
                        "this sandbox has over %d MiB of bodies waiting to be read",
                        HELD_SANDBOX_BYTES / MIB);
        return exchange_hint(x, "fetch fewer packages at once");
    }
    buf_add(&held->text, bytes);
    return held->text.failed ? exchange_out_of_memory(x) : FAULT_NONE;
}

void metadata_release(struct held_metadata *held, struct exchange *x)
{
    atomic_fetch_sub(&x->tenant->held_bytes, held->charge);
    held->charge = 0;
    buf_free(&held->text);
}
