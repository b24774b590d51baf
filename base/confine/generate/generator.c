#include "base/confine/generate/generator.h"

#include <err.h>
#include <stdbool.h>
#include <string.h>

enum { BINARY_TREE = 2 };

void generator_check(int libseccomp_result, const char *what)
{
    if (libseccomp_result < 0)
        errx(1, "%s: %s", what, strerror(-libseccomp_result));
}

/* A filter's flags and ioctls come from this machine's headers. These agree on all that are used.
 */
static bool has_generic_constants(uint32_t abi)
{
    return abi == SCMP_ARCH_X86_64 || abi == SCMP_ARCH_AARCH64 || abi == SCMP_ARCH_RISCV64;
}

struct generator generator_start(int argc, char **argv, uint32_t default_action)
{
    if (argc != 3)
        errx(2, "give an architecture and an output file");
    uint32_t native = seccomp_arch_native();
    uint32_t abi = strcmp(argv[1], "native") == 0 ? native : seccomp_arch_resolve_name(argv[1]);
    if (abi != native && !(has_generic_constants(abi) && has_generic_constants(native)))
        errx(1, "cannot make a filter for %s on this machine; build on the target", argv[1]);
    scmp_filter_ctx filter = seccomp_init(default_action);
    FILE *out = fopen(argv[2], "w");
    if (!filter || !out)
        err(1, "%s", argv[2]);
    generator_check(seccomp_arch_remove(filter, SCMP_ARCH_NATIVE), "removing this machine's ABI");
    generator_check(seccomp_arch_add(filter, abi), argv[1]);
    generator_check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, BINARY_TREE), "optimising");
    return (struct generator){filter, abi, out};
}

static void write_instruction(FILE *out, const struct sock_filter *instruction)
{
    fprintf(out, "    {%#x, %u, %u, %#x},\n", instruction->code, instruction->jt, instruction->jf,
            instruction->k);
}

void generator_finish(struct generator *generator, const struct sock_filter *prologue, size_t count)
{
    FILE *out = generator->out, *compiled = tmpfile();
    if (!compiled)
        err(1, "cannot make a temporary file");
    generator_check(seccomp_export_bpf(generator->filter, fileno(compiled)), "compiling");
    seccomp_release(generator->filter);
    if (fseek(compiled, 0, SEEK_SET) != 0)
        err(1, "cannot read the compiled filter");
    fputs("static const struct sock_filter program[] = {\n", out);
    for (size_t i = 0; i < count; i++)
        write_instruction(out, &prologue[i]);
    for (struct sock_filter next; fread(&next, sizeof next, 1, compiled) == 1;)
        write_instruction(out, &next);
    fputs("};\n", out);
    if (ferror(compiled) || ferror(out) || fclose(compiled) != 0 || fclose(out) != 0)
        err(1, "cannot write the filter");
}
