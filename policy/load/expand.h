#pragma once

#include "policy/load/loader.h"

/* Adds the preset's rules. `arguments` has the settings written beside its name, and that node. */
MUST_USE bool preset_expand(struct rule_list *, const struct node *name,
                            const struct compiled_rule *arguments);
