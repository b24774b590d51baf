#include "scratch.h"

#include "unit.h"

#include <unistd.h>

int scratch_enter(void **state)
{
    char *path = must_have(strdup("/tmp/yett-ca-XXXXXX"));
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

int scratch_leave(void **state)
{
    char command[64];
    snprintf(command, sizeof command, "rm -rf %s", (char *)*state);
    free(*state);
    return chdir("/") || system(command);
}

void scratch_run(const char *command)
{
    if (system(command) != 0)
        fail_msg("failed: %s", command);
}
