#include "guest/host/program.h"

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
