#include "guest/host/program.h"

/* The assembler reads the file that cmake/guest.cmake has built. */
__asm__(".pushsection .rodata\n"
        ".balign 4096\n"
        "vm_program_start:\n"
        ".incbin \"" VM_PROGRAM "\"\n"
        "vm_program_end:\n"
        ".popsection\n");
extern const char vm_program_start[] __attribute__((visibility("hidden")));
extern const char vm_program_end[] __attribute__((visibility("hidden")));

struct slice vm_program(void)
{
    return (struct slice){vm_program_start,
                          (uintptr_t)vm_program_end - (uintptr_t)vm_program_start};
}
