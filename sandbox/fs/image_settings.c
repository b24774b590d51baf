#include "sandbox/fs/image_settings.h"

#include "base/file.h"
#include "ca/truststore/nss_store.h"
#include "ca/truststore/trust.h"
#include "sandbox/fs/image_files.h"
#include "sandbox/fs/settings.h"

#include <errno.h>

static bool replace(const char *path, struct slice bytes, struct problem *problem)
{
    /* EXDEV and EBUSY: the caller has mounted something of its own there. */
    return image_file_replace(path, bytes, 0, 0) || errno == EXDEV || errno == EBUSY ||
           problem_errno(problem, "cannot write %s in the image", path);
}

static bool write_names(const struct plan *plan, struct problem *problem)
{
    return replace("/etc/resolv.conf", SLICE(SETTINGS_RESOLVER), problem) &&
           replace("/etc/hosts", SLICE(SETTINGS_HOSTS), problem) &&
           replace("/etc/hostname", SLICE(SANDBOX_USER "\n"), problem) &&
           /* apt downloads as a user of its own. */
           (user_has_range(&plan->user) || !image_file_exists("/etc/apt/apt.conf.d") ||
            replace("/etc/apt/apt.conf.d/00yett", SLICE("APT::Sandbox::User \"root\";\n"),
                    problem));
}

static bool read_image_roots(struct buf *roots)
{
    for (const struct trust_mount *store = trust_mounts; store->path; store++) {
        if (strcmp(store->file, TRUST_BUNDLE_FILE) == 0 &&
            image_file_read(store->path, TRUST_PEM_MAX_BYTES, roots))
            return true;
        buf_truncate(roots, 0);
    }
    return false;
}

static bool copy_store(const char *name, const char *path, struct problem *problem)
{
    AUTO_FREE char *source = path_join(SANDBOX_TRUST_DIRECTORY, name);
    AUTO_BUF struct buf bytes = {0};
    return file_read(source, 2 * TRUST_PEM_MAX_BYTES, &bytes, problem) &&
           replace(path, buf_slice(&bytes), problem);
}

static bool add_to_stores(struct slice own, struct problem *problem)
{
    AUTO_BUF struct buf seen = {0};
    for (const struct trust_mount *store = trust_mounts; store->path; store++) {
        if (!image_file_exists(store->path))
            continue;
        if (strcmp(store->file, TRUST_BUNDLE_FILE) != 0) {
            if (!copy_store(store->file, store->path, problem))
                return false;
        } else if (!image_file_append(store->path, own, &seen) && errno != EINVAL) {
            return problem_errno(problem, "cannot add to %s in the image", store->path);
        }
    }
    for (const struct trust_anchor *anchor = trust_anchors; anchor->path; anchor++)
        if (image_file_exists(anchor->sign) && !replace(anchor->path, own, problem))
            return false;
    return true;
}

static bool write_trust(struct slice host_roots, struct slice own, struct problem *problem)
{
    AUTO_BUF struct buf roots = {0};
    bool has_roots = read_image_roots(&roots);
    return trust_write(SANDBOX_TRUST_DIRECTORY, has_roots ? buf_slice(&roots) : host_roots, own,
                       problem) &&
           add_to_stores(own, problem) &&
           (has_roots || copy_store(TRUST_BUNDLE_FILE, trust_mounts[0].path, problem));
}

/* A user with no home goes without. */
static void write_nss(const struct account *account, struct slice own)
{
    AUTO_FREE char *path = path_join(account->home, TRUST_NSS_DIRECTORY "/" TRUST_NSS_FILE);
    AUTO_BUF struct buf database = {0};
    if (account->home[1] && image_file_exists(account->home) && nss_store_write(own, &database))
        image_file_replace(path, buf_slice(&database), account->uid, account->gid);
}

bool image_settings_write(const struct plan *plan, const struct account *account,
                          struct slice host_roots, struct slice own, struct problem *problem)
{
    if (!plan_has_own_home(plan))
        write_nss(account, own);
    /* If this fails, the guest says that it cannot enter the directory. */
    AUTO_CLOSE UNUSED int directory =
        image_file_make_directory(plan->workspace, account->uid, account->gid);
    return write_names(plan, problem) && write_trust(host_roots, own, problem);
}
