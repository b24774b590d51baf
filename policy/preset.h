/* The presets in policy/data/, which are compiled in. CONTRIBUTING.md describes their format. */
#pragma once

#include "base/slice.h"

struct preset {
    struct slice name;
    struct slice yaml;
};

size_t preset_count(void);
struct preset preset_at(size_t index); /* In the order of their names. */
size_t preset_find(struct slice name); /* preset_count() if there is none. */
