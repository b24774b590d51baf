#include "sandbox/coverage.h"

#ifdef YETT_COVERAGE
#include "sandbox/fs/tree.h"

#include <fcntl.h>
#include <gcov.h>

static int host_root = -1;

void coverage_keep_way_out(void)
{
    host_root = open("/", O_PATH | O_CLOEXEC);
}

void coverage_save(void)
{
    char prefix[TREE_PATH_BYTES];
    setenv("GCOV_PREFIX", tree_path_of(host_root, prefix), 1);
    __gcov_dump();
    unsetenv("GCOV_PREFIX");
}
#else
void coverage_keep_way_out(void)
{
}

void coverage_save(void)
{
}
#endif
