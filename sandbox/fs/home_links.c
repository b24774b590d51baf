#include "sandbox/fs/home_links.h"

#include "base/file.h"
#include "base/same_file.h"
#include "sandbox/fs/tree.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* In a home that persists: the links that yett made there, each ended by a NUL, after a version. */
#define LIST_NAME ".yett-links"
#define LIST_VERSION "1"

enum { LIST_MAX_BYTES = 1 * MIB };

/* The folder that holds `rest` in the sandbox's home, reached through no link: an earlier sandbox
 * may have left one. */
static int open_parent(const char *rest, bool make)
{
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, SANDBOX_HOME "%.*s", (int)(strrchr(rest, '/') - rest), rest);
    return make ? tree_make_point(parent, true) : tree_open_point(parent);
}

/* A link to what this run does not show would keep a program from making its own folder there. */
static void remove_dangling(int list, struct buf *kept)
{
    AUTO_BUF struct buf text = {0};
    if (list < 0 || !fd_read_all(list, LIST_MAX_BYTES, &text))
        return;
    struct slice records = buf_slice(&text), rest;
    if (!slice_take_until(&records, '\0', &rest) || !slice_equal(rest, SLICE(LIST_VERSION)))
        return;
    while (slice_take_until(&records, '\0', &rest)) {
        if (!slice_starts(rest, SLICE("/")) || slice_find(rest, SLICE("/../")) < rest.len)
            continue;
        const char *name = strrchr(rest.at, '/') + 1;
        AUTO_CLOSE int parent = open_parent(rest.at, false);
        char target[PATH_MAX];
        if (parent < 0 || readlinkat(parent, name, target, sizeof target) < 0)
            continue;
        if (faccessat(parent, name, F_OK, 0) == 0)
            buf_printf(kept, "%s%c", rest.at, '\0');
        else
            unlinkat(parent, name, 0);
    }
}

static void link_share(const struct plan *plan, const struct share *share, const char *host_path,
                       struct buf *made)
{
    const char *rest = host_path ? path_beneath(host_path, plan->caller_home) : NULL;
    if (!rest || !rest[0] || !strrchr(rest, '/')[1])
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, SANDBOX_HOME "%s", rest);
    if (same_named_file(path, share->target))
        return;
    const char *name = strrchr(rest, '/') + 1;
    AUTO_CLOSE int parent = open_parent(rest, true);
    if (parent >= 0)
        unlinkat(parent, name, AT_REMOVEDIR); /* Only an empty folder gives way. */
    if (parent >= 0 && symlinkat(share->target, parent, name) == 0)
        buf_printf(made, "%s%c", rest, '\0');
    else
        say("the sandbox's home has its own ~%s, so the host's is only at %s", rest, share->target);
}

static int open_list(int flags)
{
    int list = open(SANDBOX_HOME "/" LIST_NAME, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    struct stat status;
    if (list >= 0 && (fstat(list, &status) != 0 || !S_ISREG(status.st_mode)))
        close_descriptor(&list);
    return list;
}

void home_links_make(const struct plan *plan)
{
    if (!plan->caller_home)
        return;
    AUTO_BUF struct buf made = {0};
    AUTO_CLOSE int old_list = plan->spec->home ? open_list(O_RDONLY) : -1;
    remove_dangling(old_list, &made);
    for (size_t i = 0; i < plan->share_count; i++) {
        const struct share *share = &plan->shares[i];
        if (share->target != share->source || share->target == plan->workspace)
            continue;
        link_share(plan, share, share->alias ? share->alias : share->source, &made);
    }
    if (!plan->spec->home || (old_list < 0 && !made.len))
        return;
    unlink(SANDBOX_HOME "/" LIST_NAME);
    AUTO_CLOSE int list = open_list(O_WRONLY | O_CREAT | O_EXCL);
    if (list >= 0 &&
        !(fd_write_all(list, SLICE(LIST_VERSION "\0")) && fd_write_all(list, buf_slice(&made))))
        say("cannot write " LIST_NAME " in the sandbox's home");
}
