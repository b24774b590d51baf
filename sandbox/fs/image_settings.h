/* What settings.h does, for an image. The files are written into the root and not mounted over it,
 * so that package managers and update-ca-certificates can replace them. */
#pragma once

#include "sandbox/fs/account.h"

MUST_USE bool image_settings_write(const struct plan *, const struct account *,
                                   struct slice host_roots, struct slice own, struct problem *);
