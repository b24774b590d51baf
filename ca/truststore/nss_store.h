/* NSS's certificate database, cert9.db, from which Chromium takes a user's own roots. */
#pragma once

#include "base/buf.h"

enum { NSS_MAX_CERTIFICATES = 1000 };

/* Fills an empty buf with a database that trusts each certificate to vouch for servers. False if
 * the PEM text holds none, too many, or one that is damaged or above 30 KiB. */
MUST_USE bool nss_store_write(struct slice pem, struct buf *out);
