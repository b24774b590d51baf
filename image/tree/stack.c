#include "image/tree/stack.h"

#include "image/format/limits.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

/* Sets `hides` if this layer keeps those beneath from showing anything at the path. */
static int find_in_layer(int layer, struct slice rest, struct stat *status, bool *hides)
{
    int directory = fcntl(layer, F_DUPFD_CLOEXEC, 0);
    char name[NAME_MAX + 1];
    while (slice_to_text(slice_take_item(&rest, '/'), name, sizeof name) &&
           fstatat(directory, name, status, AT_SYMLINK_NOFOLLOW) == 0) {
        if (!rest.len && !node_is_whiteout(status))
            return directory;
        if (!S_ISDIR(status->st_mode)) {
            *hides = true;
            break;
        }
        int next = node_open(directory, name, O_RDONLY | O_DIRECTORY);
        close(directory);
        directory = next;
        *hides |= node_is_opaque(directory);
    }
    close_descriptor(&directory);
    return -1;
}

int stack_find(const struct stack *stack, size_t first, const char *path, struct stat *status)
{
    bool hidden = false;
    for (size_t i = first; i < stack->count && !hidden; i++) {
        int directory = find_in_layer(stack->layers[i], slice_of(path), status, &hidden);
        if (directory >= 0)
            return directory;
    }
    return -1;
}

int stack_make_directory(int parent, const char *name)
{
    bool made = mkdirat(parent, name, S_IRWXU) == 0;
    if (!made && errno != EEXIST)
        return -1;
    int directory = node_open(parent, name, O_RDONLY | O_DIRECTORY);
    if (directory >= 0 || made || (errno != ENOTDIR && errno != ELOOP))
        return directory;
    /* What it replaces was hiding the layers beneath, so it must go on hiding them. */
    if (unlinkat(parent, name, 0) != 0 || mkdirat(parent, name, S_IRWXU) != 0)
        return -1;
    directory = node_open(parent, name, O_RDONLY | O_DIRECTORY);
    if (directory >= 0 && !node_make_opaque(directory))
        close_descriptor(&directory);
    return directory;
}

struct resolution {
    const struct stack *stack;
    struct buf *resolved;
    struct buf pending; /* What is still to be walked. */
    int links;
    bool only_looks;
};

static void go_up(struct buf *resolved)
{
    const char *text = buf_text(resolved);
    const char *slash = resolved->len ? memrchr(text, '/', resolved->len - 1) : NULL;
    buf_truncate(resolved, slash ? (size_t)(slash - text) + 1 : 0);
}

static bool follow_link(struct resolution *walk, int holder, const char *name,
                        struct problem *problem)
{
    char target[PATH_MAX] = "";
    if (++walk->links > TREE_LINKS)
        return problem_set(problem, "its path has more than %d symbolic links", TREE_LINKS);
    if (readlinkat(holder, name, target, sizeof target - 1) < 0)
        return problem_errno(problem, "cannot read a link on its path");
    if (target[0] == '/')
        buf_truncate(walk->resolved, 0);
    struct buf pending = {0};
    buf_printf(&pending, "%s/%s", target, buf_text(&walk->pending));
    buf_free(&walk->pending);
    walk->pending = pending;
    return !pending.failed || problem_set(problem, "out of memory");
}

/* `holder` has the directory that shows there now, or is -1. */
static bool ensure_directory(struct resolution *walk, const char *name, int holder,
                             const struct stat *status, struct problem *problem)
{
    if (walk->only_looks)
        return holder >= 0;
    AUTO_CLOSE int parent =
        node_open(walk->stack->layers[0], buf_text(walk->resolved), O_RDONLY | O_DIRECTORY);
    if (parent < 0)
        return problem_errno(problem, "cannot open its directory");
    if (holder >= 0 && faccessat(parent, name, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0)
        return true;
    if (!tree_usage_add(walk->stack->usage, 0, problem))
        return false;
    if (holder >= 0)
        return node_copy(holder, name, status, parent, 0) ||
               problem_errno(problem, "cannot make its directory");
    AUTO_CLOSE int made = stack_make_directory(parent, name);
    return (made >= 0 &&
            node_set_status(parent, name, &(struct stat){.st_mode = S_IFDIR | 0755})) ||
           problem_errno(problem, "cannot make its directory");
}

static bool step(struct resolution *walk, const char *name, struct problem *problem)
{
    size_t parent_len = walk->resolved->len;
    buf_add_text(walk->resolved, name);
    struct stat status;
    AUTO_CLOSE int holder = stack_find(walk->stack, 0, buf_text(walk->resolved), &status);
    buf_truncate(walk->resolved, parent_len);
    if (holder >= 0 && S_ISLNK(status.st_mode))
        return follow_link(walk, holder, name, problem);
    if (holder >= 0 && !S_ISDIR(status.st_mode))
        return problem_set(problem, "'%s' on its path is not a directory", name);
    if (slice_starts(slice_of(name), SLICE(WHITEOUT_PREFIX)))
        return problem_set(problem, "its path leads through a whiteout");
    size_t depth = 0;
    for (const char *c = buf_text(walk->resolved); *c; c++)
        depth += *c == '/';
    if (depth >= TREE_DEPTH)
        return problem_set(problem, "it is deeper than the limit of %d directories", TREE_DEPTH);
    if (!ensure_directory(walk, name, holder, &status, problem))
        return false;
    buf_printf(walk->resolved, "%s/", name);
    return !walk->resolved->failed || problem_set(problem, "out of memory");
}

static bool resolve(struct resolution *walk, struct problem *problem)
{
    while (walk->pending.len) {
        struct slice rest = buf_slice(&walk->pending);
        char name[NAME_MAX + 1];
        if (!slice_to_text(slice_take_item(&rest, '/'), name, sizeof name))
            return problem_set(problem, "a name on its path is too long");
        buf_drop(&walk->pending, walk->pending.len - rest.len);
        if (strcmp(name, "..") == 0)
            go_up(walk->resolved);
        else if (*name && strcmp(name, ".") != 0 && !step(walk, name, problem))
            return false;
    }
    return true;
}

bool stack_has_directory(const struct stack *stack, const char *path)
{
    AUTO_BUF struct buf resolved = {0};
    struct resolution walk = {.stack = stack, .resolved = &resolved, .only_looks = true};
    struct problem ignored;
    buf_add_text(&walk.pending, path);
    bool found = resolve(&walk, &ignored);
    buf_free(&walk.pending);
    return found;
}

int stack_open_directory(const struct stack *stack, const char *path, struct buf *resolved,
                         struct problem *problem)
{
    buf_truncate(resolved, 0);
    int directory = node_open(stack->layers[0], path, O_RDONLY | O_DIRECTORY);
    if (directory >= 0) {
        buf_printf(resolved, "%s%s", path, *path ? "/" : "");
        return directory;
    }
    struct resolution walk = {.stack = stack, .resolved = resolved};
    buf_add_text(&walk.pending, path);
    if (resolve(&walk, problem) &&
        (directory = node_open(stack->layers[0], buf_text(resolved), O_RDONLY | O_DIRECTORY)) < 0)
        problem_errno(problem, "cannot open its directory");
    buf_free(&walk.pending);
    return directory;
}
