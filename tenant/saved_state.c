#include "tenant/saved_state.h"

#include "base/clock.h"

#include <sys/mman.h>

struct mapped_state {
    struct tenant_part part;
    struct saved_state *state;
};

static void unmap_state(struct tenant_part *part)
{
    struct mapped_state *mapped = CONTAINER_OF(part, struct mapped_state, part);
    munmap(mapped->state, sizeof *mapped->state);
    free(mapped);
}

bool tenant_keep_state(struct tenant *tenant, int fd)
{
    struct mapped_state *mapped = malloc(sizeof *mapped);
    struct saved_state *state =
        mapped ? mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (state == MAP_FAILED) {
        free(mapped);
        return false;
    }
    *mapped = (struct mapped_state){{unmap_state}, state};
    tenant->saved_state = &mapped->part;
    return ledger_keep_saved(tenant, &state->budget, clock_ms()) &&
           name_map_keep_saved(tenant->names, &state->names);
}
