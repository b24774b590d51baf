/* The files of api/data/, which are compiled in. */
#pragma once

#include "base/slice.h"

struct slice api_data_file(const char *name); /* It must exist. */
