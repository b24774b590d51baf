#include "guest/host/program.h"

#include "base/file.h"
#include "guest/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#define MEMFD_EXECUTABLE 0x10U /* MFD_EXEC, from Linux 6.3. */

/* Defines `struct slice name(void)`. The assembler reads the file that cmake/guest.cmake built. */
#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\n"                                                               \
            ".balign 4096\n" #name "_start:\n"                                                     \
            ".incbin \"" path "\"\n" #name "_end:\n"                                               \
            ".popsection\n");                                                                      \
    extern const char name##_start[] __attribute__((visibility("hidden")));                        \
    extern const char name##_end[] __attribute__((visibility("hidden")));                          \
    struct slice name(void)                                                                        \
    {                                                                                              \
        return (struct slice){name##_start, (uintptr_t)name##_end - (uintptr_t)name##_start};      \
    }

EMBED(guest_program, GUEST_PROGRAM)
EMBED(vm_program, VM_PROGRAM)

int guest_file_create(void)
{
    unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    int file = memfd_create(GUEST_NAME, flags | MEMFD_EXECUTABLE);
    return file < 0 && errno == EINVAL ? memfd_create(GUEST_NAME, flags) : file;
}

bool guest_file_fill(int file)
{
    return fd_write_all(file, guest_program()) &&
           fcntl(file, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) == 0;
}
