/* Turns a layer's directory into a tar with gzip. The same directory gives the same bytes. */
#pragma once

#include "image/image.h"

/* The caller is root of a user namespace with the layer's ids. */
MUST_USE bool pack_layer(int layer, int archive, char diff_id[DIGEST_BYTES], struct problem *);
