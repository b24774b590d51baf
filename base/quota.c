#include "base/quota.h"

#include <stdatomic.h>

struct quota {
    atomic_size_t references; /* One for each descriptor, and one for the owner. */
};

static size_t capacity = SIZE_MAX / (QUOTA_ORIGIN + 1);
static atomic_size_t charged;

void quota_set_capacity(size_t descriptors)
{
    capacity = descriptors;
}

struct quota *quota_new(void)
{
    struct quota *quota = malloc(sizeof *quota);
    if (quota)
        atomic_init(&quota->references, 1);
    return quota;
}

struct quota *quota_unidentified(void)
{
    static struct quota unidentified = {.references = 1};
    return &unidentified;
}

static void release(struct quota *quota, size_t references)
{
    if (atomic_fetch_sub(&quota->references, references) == references)
        free(quota);
}

void quota_free(struct quota *quota)
{
    if (quota)
        release(quota, 1);
}

bool quota_allows(const struct quota *quota, enum quota_use use)
{
    if (!quota)
        return true;
    size_t all = atomic_load_explicit(&charged, memory_order_relaxed);
    size_t own = atomic_load_explicit(&quota->references, memory_order_relaxed) - 1;
    return all < capacity && own < use * (capacity - all);
}

void quota_charge(struct quota *quota, size_t descriptors)
{
    if (!quota)
        return;
    atomic_fetch_add(&quota->references, descriptors);
    atomic_fetch_add(&charged, descriptors);
}

void quota_give_back(struct quota *quota, size_t descriptors)
{
    if (!quota || !descriptors)
        return;
    atomic_fetch_sub(&charged, descriptors);
    release(quota, descriptors);
}
