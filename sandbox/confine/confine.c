#include "sandbox/confine/confine.h"

#include "base/confine/capabilities.h"
#include "sandbox/confine/filter.h"
#include "sandbox/confine/landlock.h"

#include <linux/capability.h>

/* Docker's default set, less raw sockets, device files, the audit log and file capabilities. */
static const uint64_t root_capabilities =
    CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_FOWNER) |
    CAPABILITY(CAP_FSETID) | CAPABILITY(CAP_KILL) | CAPABILITY(CAP_SETGID) |
    CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SETPCAP) | CAPABILITY(CAP_NET_BIND_SERVICE) |
    CAPABILITY(CAP_SYS_CHROOT);

bool confine_sandbox(const struct confine_options *options, int *listener, struct problem *problem)
{
    uint64_t kept = options->root ? root_capabilities : 0;
    *listener = -1;
    if (options->executable && (options->nested || !landlock_version()))
        return problem_set(problem, "only Landlock can limit what may run, and %s",
                           options->nested ? "nested namespaces go without it"
                                           : "this kernel lacks it");
    if (!capabilities_bound(kept) || (!options->root && !capabilities_forbid_gain()))
        return problem_errno(problem, "cannot drop privileges");
    /* Without no_new_privs these two need CAP_SYS_ADMIN, so the capabilities go last. */
    if ((!options->nested && !landlock_confine(options, problem)) ||
        !filter_install(options, listener, problem))
        return false;
    return capabilities_keep(kept) || problem_errno(problem, "cannot drop privileges");
}

bool confine_runtime(int *listener, struct problem *problem)
{
    return filter_install_modes_only(listener, problem);
}
