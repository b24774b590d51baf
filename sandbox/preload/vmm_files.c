/* Preloaded into QEMU, which before version 9 can be handed neither /dev/kvm nor a read-only file
 * of memory, and insists on opening both for writing. This gives it the descriptors that it was
 * started with (sandbox/runtime/microvm/vmm.h).
 *
 * It also maps a read-only file of memory copy-on-write, where QEMU asks to share it. QEMU leaves
 * memory out of a saved state only if it takes that memory to be shared. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { KVM = 5, MEMORY = 10 };

int open64(const char *path, int flags, ...)
{
    if (strcmp(path, "/dev/kvm") == 0)
        return dup(KVM);
    if (strcmp(path, "/proc/self/fd/10") == 0)
        return dup(MEMORY);
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode =
        flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return openat64(AT_FDCWD, path, flags, mode);
}

/* What a fortified program calls when it gives no mode. */
int __open64_2(const char *path, int flags); // NOLINT(bugprone-reserved-identifier)
int __open64_2(const char *path, int flags)  // NOLINT(bugprone-reserved-identifier)
{
    return open64(path, flags, 0);
}

void *mmap64(void *address, size_t bytes, int protection, int flags, int fd, off64_t offset)
{
    if (fd >= 0 && (protection & PROT_WRITE) && (flags & MAP_TYPE) == MAP_SHARED &&
        (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
        flags = (flags & ~MAP_TYPE) | MAP_PRIVATE;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return (void *)syscall(SYS_mmap, address, bytes, protection, flags, fd, offset);
}
