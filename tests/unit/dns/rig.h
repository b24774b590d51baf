/* A loop, and a DNS server on it that a test controls. */
#pragma once

#include "unit.h"

#include "base/clock.h"
#include "base/loop.h"
#include "dns/wire.h"

#define run_until(loop, condition)                                                                 \
    for (int64_t deadline = clock_ms() + 10000; !(condition); loop_run_once(loop, 5))              \
    assert_true(clock_ms() < deadline)

struct mock_dns {
    struct endpoint at;
    struct address addresses[4]; /* The answer to every name. */
    size_t address_count;
    enum dns_code code;
    uint8_t ttl_seconds; /* Of the first record. */
    bool drops_all, drops_aaaa;
    size_t queries;

    int fd;
    struct watch watch;
};

void mock_dns_start(struct mock_dns *mock, struct loop *loop, const char *address);
void mock_dns_stop(struct mock_dns *mock); /* Harmless on a stopped one. */

struct host host_of(const char *text);
struct address address_of(const char *text);
#define assert_address(actual, expected)                                                           \
    assert_string_equal(address_format(actual, (char[ADDRESS_TEXT_BYTES]){0}), expected)
