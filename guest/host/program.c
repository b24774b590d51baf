#include "guest/host/program.h"

#include "base/file.h"
#include "guest/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#define MEMFD_EXECUTABLE 0x10U /* MFD_EXEC, from Linux 6.3. */

/* The assembler reads the file that cmake/guest.cmake has built. */
__asm__(".pushsection .rodata\n"
        ".balign 4096\n"
        "guest_program_start:\n"
        ".incbin \"" GUEST_PROGRAM "\"\n"
        "guest_program_end:\n"
        ".popsection\n");
extern const char guest_program_start[] __attribute__((visibility("hidden")));
extern const char guest_program_end[] __attribute__((visibility("hidden")));

struct slice guest_program(void)
{
    return (struct slice){guest_program_start,
                          (uintptr_t)guest_program_end - (uintptr_t)guest_program_start};
}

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
