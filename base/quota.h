/* Shares a process's descriptors among sandboxes. Each has a quota, which counts what is open for
 * it, and may open more only while that is less than a multiple of what is free. So one sandbox
 * alone can use most of the descriptors, and however many of them try, a newcomer finds some left.
 *
 * Any thread may use a quota. A NULL one allows everything and counts nothing. */
#pragma once

#include "base/common.h"

/* The multiples. Idle connections are given up first, and a sandbox that is refused more clients
 * can still reach origins for the clients that it has. */
enum quota_use { QUOTA_OPTIONAL = 1, QUOTA_CLIENT = 3, QUOTA_ORIGIN = 7 };

struct quota;

void quota_set_capacity(size_t descriptors); /* Before any thread starts. Until then, no limit. */

struct quota *quota_new(void);        /* NULL without memory. */
void quota_free(struct quota *quota); /* It lasts until all that was charged has been given back. */
struct quota *quota_unidentified(void); /* For connections whose sandbox is not yet known. */

bool quota_allows(const struct quota *quota, enum quota_use use);
void quota_charge(struct quota *quota, size_t descriptors);
void quota_give_back(struct quota *quota, size_t descriptors);
