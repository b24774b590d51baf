#include "sandbox/fs/settings.h"

#include "base/file.h"
#include "ca/truststore/trust.h"
#include "sandbox/fs/root.h"
#include "sandbox/fs/tree.h"
#include "sandbox/net/network.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#define NSS_IN_HOME SANDBOX_HOME "/" TRUST_NSS_DIRECTORY
#define NSS_APART SANDBOX_OWN_DIRECTORY "/nssdb"
#define LEASE_DIRECTORY "/run/secrets"

_Static_assert(SANDBOX_UID == 1000 && SANDBOX_GID == 1000, "spelled out below");

static const struct {
    const char *name, *text;
} name_files[] = {
    {"resolv.conf", "nameserver " NETWORK_GATEWAY_V4 "\noptions edns0\n"},
    {"hosts", "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
              "127.0.1.1 " SANDBOX_USER "\n::1 " SANDBOX_USER "\n"},
    {"passwd", "root:x:0:0:root:/root:/usr/sbin/nologin\n" SANDBOX_USER
               ":x:1000:1000::" SANDBOX_HOME ":/bin/sh\n"
               "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n"},
    {"group", "root:x:0:\n" SANDBOX_USER ":x:1000:\nnogroup:x:65534:\n"},
};

static bool write_new(const char *path, struct slice bytes, mode_t mode)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd >= 0 && fd_write_all(fd, bytes);
}

/* A link is itself covered, so it does not matter where it leads. */
static bool mask_if_present(const char *path, const char *source, struct problem *problem)
{
    AUTO_CLOSE int point = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (point < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
        return true;
    return tree_attach_at(tree_copy(AT_FDCWD, source, TREE_READ_ONLY), point) ||
           problem_errno(problem, "cannot mount over %s", path);
}

bool settings_write_names(const struct plan *plan, struct problem *problem)
{
    if (access("/etc/resolv.conf", F_OK) != 0 &&
        faccessat(AT_FDCWD, "/etc/resolv.conf", F_OK, AT_SYMLINK_NOFOLLOW) != 0)
        say("this host has no /etc/resolv.conf to mount over, so names will not resolve in %s; "
            "create an empty one",
            plan->id);
    for (size_t i = 0; i < COUNT_OF(name_files); i++) {
        char source[PATH_MAX], path[PATH_MAX];
        snprintf(source, sizeof source, SANDBOX_OWN_DIRECTORY "/%s", name_files[i].name);
        snprintf(path, sizeof path, "/etc/%s", name_files[i].name);
        if (!write_new(source, slice_of(name_files[i].text), 0644))
            return problem_errno(problem, "cannot write %s", source);
        if (!mask_if_present(path, source, problem))
            return false;
    }
    return sethostname(SANDBOX_USER, strlen(SANDBOX_USER)) == 0 ||
           problem_errno(problem, "cannot name the sandbox");
}

static bool write_nss(const struct plan *plan, struct slice own, struct problem *problem)
{
    const char *directory = plan->spec->home ? NSS_APART : NSS_IN_HOME;
    AUTO_CLOSE int made = tree_make_point(directory, true);
    if (made < 0)
        return problem_errno(problem, "cannot make %s", directory);
    if (!trust_write_nss(directory, own, problem))
        return false;
    if (plan->spec->home &&
        !tree_attach(tree_copy(made, "", root_writable_attributes(plan)), NSS_IN_HOME))
        say("cannot mount over %s in --home (%s), so Chromium will not trust the gateway",
            TRUST_NSS_DIRECTORY, strerror(errno));
    return true;
}

bool settings_write_trust(const struct plan *plan, struct slice system_roots, struct slice own,
                          struct problem *problem)
{
    if (mkdir(SANDBOX_TRUST_DIRECTORY, 0755) != 0)
        return problem_errno(problem, "cannot make %s", SANDBOX_TRUST_DIRECTORY);
    if (!trust_write(SANDBOX_TRUST_DIRECTORY, system_roots, own, problem))
        return false;
    for (const struct trust_mount *store = trust_mounts; store->path; store++) {
        char source[PATH_MAX];
        snprintf(source, sizeof source, SANDBOX_TRUST_DIRECTORY "/%s", store->file);
        if (!mask_if_present(store->path, source, problem))
            return false;
    }
    return write_nss(plan, own, problem);
}

bool settings_write_lease(const char *path, struct slice content, struct problem *problem)
{
    const char *name = path_beneath(path, LEASE_DIRECTORY);
    if (!name || !name[0] || strchr(name + 1, '/'))
        return problem_set(problem, "a lease's file must be in %s, not at %s", LEASE_DIRECTORY,
                           path);
    struct stat root, directory;
    mkdir(LEASE_DIRECTORY, 0755);
    if (stat("/", &root) != 0 || stat(LEASE_DIRECTORY, &directory) != 0 ||
        root.st_dev != directory.st_dev)
        return problem_set(problem, "%s is the host's, so no lease can go there; do not mount it",
                           LEASE_DIRECTORY);
    return write_new(path, content, 0400) || problem_errno(problem, "cannot write %s", path);
}
