/* Java's JKS trust store, which every JDK reads. */
#pragma once

#include "base/buf.h"

/* Fills an empty buf with a store of the certificates in both PEM texts, under Java's usual
 * password, "changeit". Damaged ones are left out, since one would spoil the store. */
void java_store_write(struct slice system_roots, struct slice own, struct buf *out);
