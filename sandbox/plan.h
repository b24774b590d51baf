/* What a sandbox will be: the spec with its defaults filled in and its paths resolved on the host.
 * The supervisor makes it before the fork, so the jail's init has a copy. It holds no secret. */
#pragma once

#include "policy/spec/sandbox.h"
#include "sandbox/device.h"
#include "sandbox/upper.h"
#include "sandbox/user.h"

#include <signal.h>

#define SANDBOX_HOME "/home/sandbox"
#define SANDBOX_WORKSPACE "/workspace"
#define SANDBOX_OWN_DIRECTORY "/run/yett"
#define SANDBOX_TRUST_DIRECTORY SANDBOX_OWN_DIRECTORY "/trust"
#define SANDBOX_GIT_SETTINGS SANDBOX_OWN_DIRECTORY "/gitconfig"

enum { PLAN_RUNTIME_FILES = 3 };

enum share_kind { SHARE_READ_ONLY, SHARE_WRITABLE, SHARE_COPY_ON_WRITE };

/* What becomes of the memory that a microVM's snapshot has. */
enum image_memory {
    MEMORY_COPIED,  /* It is restored, with an identity of its own. */
    MEMORY_RESUMED, /* It is restored as the sandbox that was paused. */
    MEMORY_IGNORED,
};

/* A part of the host that the user asked to show. */
struct share {
    const char *source; /* With no link in it. */
    const char *target;
    const char *alias; /* The path as the user wrote it, if a link made that differ; else NULL. */
    enum share_kind kind;
    int tree;    /* Its detached mount, or -1 until that is made. */
    uid_t owner; /* These two are set only if the share is idmapped. */
    gid_t group;
};

struct plan {
    struct arena arena;
    const struct sandbox_spec *spec; /* What was asked for. */
    struct sandbox_limits asked;     /* The spec's and the profile's: these must be enforced. */
    struct sandbox_limits limits;    /* The same, with defaults. */
    const struct runtime *runtime;
    struct host_user user;
    const char *user_name; /* Whom commands run as. NULL unless the sandbox has root. */
    struct image *image;   /* NULL for the host's system. */
    struct upper upper;    /* Made by the supervisor, if there is an image. */
    int guest_file;        /* If not 0, the guest is run from this file, and not from a copy. */
    /* What the runtime needs from the host. The jail's init inherits those that are not 0. */
    int runtime_files[PLAN_RUNTIME_FILES];
    time_t made;
    char **command; /* May have no words, if detached. */
    const char *id;
    const char *workspace;   /* The working directory, as the sandbox sees it. */
    const char *caller_home; /* Or NULL. */
    const char **programs;   /* --program, as paths that end with NULL; or NULL. */
    struct share *shares;    /* Each before those beneath it. */
    size_t share_count;
    /* The folder that has the upper directory of a copy-on-write workspace. With no source, that is
     * in memory. It has no target. */
    struct share kept;
    struct slice git_settings, git_ignores; /* See git/settings.h. Either may be empty. */
    struct devices devices;
    bool strict;
    bool pinned; /* No cgroup enforces --cpus, so affinity does. */
    bool detached;
    bool awaits_claim; /* Nothing answers on its network until `yett api` gives it to a caller. */
    enum image_memory image_memory;
    bool inherits; /* The command gets the caller's standard streams themselves. */
    bool terminal; /* The command stays in the caller's process group, on its terminal. */
    sigset_t caller_mask;
};

/* The host's directories that every sandbox sees, read-only, where they exist. Ends with NULL. */
extern const char *const plan_system_paths[];
/* The directories that are the sandbox's own to write. Ends with NULL. */
const char *const *plan_scratch(const struct plan *);

/* Into a zeroed plan, which needs freeing even after a failure. Borrows the spec; copies the rest.
 */
MUST_USE bool plan_make(struct plan *, const struct sandbox_spec *, const char *id, char **command,
                        bool detached, struct problem *);
void plan_free(struct plan *);

/* One of yett's own, which replaces any that has the same target. Copies the paths. An earlier copy
 * of the plan keeps the shares as they were. */
void plan_add_share(struct plan *, const char *source, const char *target, enum share_kind);

bool plan_is_system(const char *host_path);
/* Whether the home is SANDBOX_HOME, and not the one that the image gives its user. */
bool plan_has_own_home(const struct plan *);
/* Whether all that the sandbox can write is thrown away, so that any file may be setuid or setgid.
 */
bool plan_permits_any_mode(const struct plan *);
/* Whether a path of the host is there, under the same name, in the sandbox. */
bool plan_shows(const struct plan *, const char *host_path);
bool plan_has_writable_share(const struct plan *); /* A copy counts. */
bool plan_copies_on_write(const struct plan *);

/* What follows `directory` in `path`: "" or "/more". NULL if the path is not beneath it. */
const char *path_beneath(const char *path, const char *directory);
