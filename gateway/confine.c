#include "gateway/confine.h"

#include "base/confine/capabilities.h"
#include "base/confine/landlock.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <openssl/x509.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "worker_filter.inc"

bool confine_memory(struct problem *problem)
{
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) != 0 || prctl(PR_SET_DUMPABLE, 0) != 0)
        return problem_errno(problem, "cannot turn core dumps off");
    return true;
}

static bool drop_privileges(struct problem *problem)
{
    return (capabilities_forbid_gain() && capabilities_keep(0)) ||
           problem_errno(problem, "cannot drop the worker's privileges");
}

/* The folders of roots, and those that their links lead to. Never a parent: keys lie beside them.
 */
static const char *const readable_paths[] = {
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates",
    "/var/lib/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
#ifdef YETT_SANITIZED
    /* A sanitizer lists the threads, and names the functions in its report. */
    "/proc/self",
    "/proc/self/exe",
    "/usr/lib",
#endif
};

bool confine_has_landlock(void)
{
    return landlock_abi() > 0;
}

static bool limit_files(struct problem *problem)
{
    CLEANUP(landlock_close) struct landlock ruleset;
    bool ok = landlock_open(&ruleset) &&
              landlock_allow(&ruleset, X509_get_default_cert_dir(), LANDLOCK_READ) &&
              landlock_allow(&ruleset, X509_get_default_cert_file(), LANDLOCK_READ);
    for (size_t i = 0; ok && i < COUNT_OF(readable_paths); i++)
        ok = landlock_allow(&ruleset, readable_paths[i], LANDLOCK_READ);
#ifdef YETT_COVERAGE
    /* It names the build tree, where the counts are written at exit. */
    ok = ok && landlock_allow(&ruleset, YETT_COVERAGE, LANDLOCK_READ_WRITE);
#endif
    return (ok && landlock_enforce(&ruleset)) ||
           problem_errno(problem, "cannot confine the worker with Landlock");
}

/* generate/worker_filter.c lists the calls. */
static bool limit_calls(bool may_open, struct problem *problem)
{
    struct sock_filter code[COUNT_OF(program)];
    for (size_t i = 0; i < COUNT_OF(code); i++) {
        code[i] = program[i];
        if (code[i].k == PLACEHOLDER_PID)
            code[i].k = (uint32_t)getpid();
        else if (code[i].k == PLACEHOLDER_MAY_OPEN)
            code[i].k = may_open ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO | EPERM;
    }
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(code), code}) ==
               0 ||
           problem_errno(problem, "cannot confine the worker with seccomp");
}

bool confine_worker(bool landlock, struct problem *problem)
{
    return confine_memory(problem) && drop_privileges(problem) &&
           (!landlock || limit_files(problem)) && limit_calls(landlock, problem);
}
