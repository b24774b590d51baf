#include "sandbox/fs/settings.h"

#include "base/file.h"
#include "ca/truststore/trust.h"
#include "sandbox/fs/image_files.h"
#include "sandbox/fs/image_root.h"
#include "sandbox/fs/image_settings.h"
#include "sandbox/fs/root.h"
#include "sandbox/fs/tree.h"
#include "sandbox/fs/user_account.h"
#include "sandbox/runtime.h"
#include "sandbox/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#define NSS_IN_HOME SANDBOX_HOME "/" TRUST_NSS_DIRECTORY
#define NSS_OUTSIDE_HOME SANDBOX_OWN_DIRECTORY "/nssdb"
#define LEASE_DIRECTORY "/run/secrets"

enum { PASSWD_BYTES = 16 * MIB };

_Static_assert(SANDBOX_UID == 1000 && SANDBOX_GID == 1000, "spelled out below");

static const struct {
    const char *name, *text;
    const char *account; /* Goes first, if the sandbox has the user `user`. */
} name_files[] = {
    {"resolv.conf", SETTINGS_RESOLVER},
    {"hosts", SETTINGS_HOSTS},
    {"passwd",
     "root:x:0:0:root:/root:/usr/sbin/nologin\n" SANDBOX_USER ":x:1000:1000::" SANDBOX_HOME
     ":/bin/sh\n"
     "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
     USER_ACCOUNT_PASSWD},
    {"group", "root:x:0:\n" SANDBOX_USER ":x:1000:\nnogroup:x:65534:\n", USER_ACCOUNT_GROUP},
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

static bool write_names(const struct plan *plan, struct problem *problem)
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
        AUTO_BUF struct buf text = {0};
        buf_add_text(&text, plan->spec->user_account ? name_files[i].account : NULL);
        buf_add_text(&text, name_files[i].text);
        if (text.failed || !write_new(source, buf_slice(&text), 0644))
            return problem_errno(problem, "cannot write %s", source);
        if (!mask_if_present(path, source, problem))
            return false;
    }
    return true;
}

static bool write_nss(const struct plan *plan, struct slice own, struct problem *problem)
{
    const char *directory = plan->spec->home           ? NSS_OUTSIDE_HOME
                            : plan->spec->user_account ? MANAGED_HOME "/" TRUST_NSS_DIRECTORY
                                                       : NSS_IN_HOME;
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

static bool write_trust(struct slice system_roots, struct slice own, struct problem *problem)
{
    if (!trust_write(SANDBOX_TRUST_DIRECTORY, system_roots, own, problem))
        return false;
    for (const struct trust_mount *store = trust_mounts; store->path; store++) {
        char source[PATH_MAX];
        snprintf(source, sizeof source, SANDBOX_TRUST_DIRECTORY "/%s", store->file);
        if (!mask_if_present(store->path, source, problem))
            return false;
    }
    return true;
}

static bool is_in_store(const struct stat *status)
{
    struct stat store;
    return stat(SANDBOX_OWN_DIRECTORY, &store) == 0 && store.st_dev == status->st_dev;
}

static bool give_entry(void *context, const struct scan_entry *entry)
{
    const struct account *account = context;
    return is_in_store(&entry->status) && fchownat(entry->parent, entry->name, account->uid,
                                                   account->gid, AT_SYMLINK_NOFOLLOW) == 0;
}

/* What is the host's or the image's stays as it is. */
static void give_scratch(const char *path, struct account *account)
{
    AUTO_CLOSE int directory = tree_open_point(path);
    struct scan_entry top = {.parent = directory, .name = "."};
    if (fstat(directory, &top.status) == 0 && give_entry(account, &top))
        scan_tree(directory, give_entry, account);
}

static void find_account(const struct plan *plan, struct account *account)
{
    AUTO_BUF struct buf passwd = {0};
    struct problem ignored;
    bool read = plan->image ? image_file_read("/etc/passwd", PASSWD_BYTES, &passwd)
                            : file_read("/etc/passwd", PASSWD_BYTES, &passwd, &ignored);
    account_find(plan, read ? buf_slice(&passwd) : SLICE(""), account);
}

/* Programs tell a fresh start by it. A mount in /proc would keep another from being mounted. */
static bool write_boot_id(const struct plan *plan, struct problem *problem)
{
    const char *source = SETTINGS_BOOT_ID;
    AUTO_BUF struct buf id = {0};
    if (plan->spec->nested)
        return true;
    return file_read("/proc/sys/kernel/random/uuid", KIB, &id, problem) &&
           (write_new(source, buf_slice(&id), 0444) ||
            problem_errno(problem, "cannot write %s", source)) &&
           (!plan_on_host_kernel(plan) || mask_if_present(KERNEL_BOOT_ID, source, problem));
}

static bool add_user_account(const struct plan *plan, struct problem *problem)
{
    if (!plan->image)
        user_account_populate_home();
    return (!plan->image || user_account_add_to_image(plan, problem)) &&
           write_boot_id(plan, problem);
}

bool settings_write(const struct plan *plan, struct slice system_roots, struct slice own,
                    struct account *account, struct problem *problem)
{
    if (sethostname(SANDBOX_USER, strlen(SANDBOX_USER)) != 0)
        return problem_errno(problem, "cannot name the sandbox");
    if (mkdir(SANDBOX_TRUST_DIRECTORY, 0755) != 0)
        return problem_errno(problem, "cannot make %s", SANDBOX_TRUST_DIRECTORY);
    if (!plan->image && !(write_names(plan, problem) && write_trust(system_roots, own, problem)))
        return false;
    if (plan->spec->user_account && !add_user_account(plan, problem))
        return false;
    *account = (struct account){0};
    if (plan->user.has_root)
        find_account(plan, account);
    if ((plan->image && !image_settings_write(plan, account, system_roots, own, problem)) ||
        (plan_has_own_home(plan) && !write_nss(plan, own, problem)))
        return false;
    if (account->uid) {
        give_scratch(SANDBOX_HOME, account);
        give_scratch(MANAGED_HOME, account);
        give_scratch(SANDBOX_WORKSPACE, account);
        give_scratch(NSS_OUTSIDE_HOME, account);
        if (plan->spec->workspace || plan->spec->home)
            say("your files belong to root in the sandbox, so the user '%s' can use them only as "
                "their "
                "modes let others; add --user root",
                plan->user_name);
    }
    return true;
}

/* With an image too it is in memory, so no lease reaches a disk. */
static bool make_lease_directory(const struct plan *plan)
{
    struct stat status;
    if (!plan->image)
        mkdir(LEASE_DIRECTORY, 0755);
    else if (mkdir(IMAGE_ROOT_OUTER LEASE_DIRECTORY, 0755) == 0 &&
             !image_root_show(LEASE_DIRECTORY, MOUNT_ATTR_RDONLY))
        return false;
    return stat(LEASE_DIRECTORY, &status) == 0 && is_in_store(&status);
}

bool settings_write_lease(const struct plan *plan, const struct account *account, const char *path,
                          struct slice content, struct problem *problem)
{
    const char *name = path_beneath(path, LEASE_DIRECTORY);
    if (!name || !name[0] || strchr(name + 1, '/'))
        return problem_set(problem, "a lease's file must be in %s, not at %s", LEASE_DIRECTORY,
                           path);
    if (!make_lease_directory(plan))
        return problem_set(problem, "%s is the host's, so no lease can go there; do not mount it",
                           LEASE_DIRECTORY);
    AUTO_FREE char *in_store = path_join(plan->image ? IMAGE_ROOT_OUTER : "/", path + 1);
    return (write_new(in_store, content, 0400) &&
            (!account->uid || chown(in_store, account->uid, account->gid) == 0)) ||
           problem_errno(problem, "cannot write %s", path);
}
