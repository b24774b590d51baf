/* Programs look for their files beneath $HOME, which differs in a sandbox. So each `ro` or `rw`
 * path in the caller's home gets a link at the same place in the sandbox's. A link, unlike a second
 * mount, cannot lead past a mask. */
#pragma once

#include "sandbox/plan.h"

/* In the init, once the shares are mounted. Says which link it could not make. */
void home_links_make(const struct plan *);
