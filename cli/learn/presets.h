/* Which preset, if any, would have allowed a request. */
#pragma once

#include "policy/verdict.h"

struct known_preset {
    char *name;
    const struct policy *policy; /* One that allows this preset and nothing else. */
};

enum { KNOWN_PRESETS = 64 };
typedef uint64_t preset_set; /* A bit for each, by its place in `items`. */

struct known_presets {
    struct known_preset items[KNOWN_PRESETS];
    size_t count;
};

static inline bool preset_set_has(preset_set set, size_t place)
{
    return set >> place & 1;
}

/* Leaves out a preset that cannot be used as it is on this host, such as npm with no registry. */
void known_presets_load(struct known_presets *presets);
/* Adds the preset to `used`. One that is there already is preferred. */
bool known_presets_cover(const struct known_presets *presets, preset_set *used,
                         const struct policy_query *request);
/* Whether a policy with the used presets and this allow would load. */
bool known_presets_accept(const struct known_presets *presets, preset_set used, const char *rule);
void known_presets_free(struct known_presets *presets);
