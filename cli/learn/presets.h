/* Which preset, if any, would have allowed a request. */
#pragma once

#include "policy/verdict.h"

struct known_preset {
    char *name;
    const struct policy *policy; /* One that allows this preset and nothing else. */
    bool used;
};

struct known_presets {
    struct known_preset *items;
    size_t count;
};

/* Leaves out a preset that cannot be used as it is on this host, such as npm with no registry. */
void known_presets_load(struct known_presets *presets);
/* Marks the preset as used. One that is used already is preferred. */
bool known_presets_cover(struct known_presets *presets, const struct question *request);
/* Whether a policy with the used presets and this allow would load. */
bool known_presets_accept(const struct known_presets *presets, const char *rule);
void known_presets_free(struct known_presets *presets);
