#include "sandbox/confinement.h"

#include "sandbox/confine/confine.h"

/* The fixed paths, and then the shares that are read-only or those that are not. For free(). */
static const char **list_paths(const struct plan *plan, const char *const *fixed, bool read_only)
{
    size_t count = 0;
    while (fixed[count])
        count++;
    const char **paths = must_calloc(count + plan->share_count + 1, sizeof *paths);
    memcpy(paths, fixed, count * sizeof *paths);
    for (size_t i = 0; i < plan->share_count; i++)
        if ((plan->shares[i].kind == SHARE_READ_ONLY) == read_only)
            paths[count++] = plan->shares[i].target;
    return paths;
}

bool confinement_apply(const struct plan *plan, int *listener, struct problem *problem)
{
    AUTO_FREE const char **writable = list_paths(plan, plan_scratch_paths, false);
    AUTO_FREE const char **executable =
        plan->strict ? list_paths(plan, plan_system_paths, true) : NULL;
    struct confine_options options = {
        .writable = writable,
        .executable = executable,
        .trace = plan->spec->trace,
        .pinned = plan->pinned,
        .shares_group = plan->terminal,
    };
    return confine_sandbox(&options, listener, problem);
}
