/* Preloaded into the programs of a gVisor sandbox. Debian 12's runsc answers EINVAL to a statx with
 * AT_NO_AUTOMOUNT, which Debian 12's ls and stat always pass. gVisor has no automounts, so the flag
 * means nothing there. This is a convenience: no boundary rests on it. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int statx(int dirfd, const char *restrict path, int flags, unsigned int mask,
          struct statx *restrict buf)
{
    return (int)syscall(SYS_statx, dirfd, path, flags & ~AT_NO_AUTOMOUNT, mask, buf);
}
