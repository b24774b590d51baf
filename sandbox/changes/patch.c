#include "sandbox/changes/patch.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/remove_tree.h"
#include "sandbox/changes/protected.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* In the kept changes' folder, whose lock is held. */
#define STAGE "patch"

/* Git refuses a patch that has such a path. */
static bool is_in_git_directory(const char *path)
{
    for (struct slice rest = slice_of(path); rest.len;)
        if (slice_equal_nocase(slice_take_item(&rest, '/'), SLICE(".git")))
            return true;
    return false;
}

static bool stage_one(struct kept *kept, const struct change *change, struct folder *before,
                      struct folder *after)
{
    char name[KEPT_NAME_BYTES];
    struct place base = kept_base(kept, change, name);
    struct stat status;
    if (change->kind != CHANGE_CREATED && place_stat(base, &status) &&
        (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) &&
        !place_copy(base, folder_place(before, change->path), COPY_AS_EDIT))
        return false;
    if (change->kind == CHANGE_DELETED || S_ISDIR(change->mode))
        return true;
    struct place from = folder_place(&kept->upper, change->path);
    /* A sandbox that is still running may have removed it. */
    return place_copy(from, folder_place(after, change->path), COPY_AS_EDIT) || errno == ENOENT;
}

static int make_side(int stage, const char *name)
{
    return mkdirat(stage, name, 0700) == 0 ? openat(stage, name, DIRECTORY_FLAGS) : -1;
}

static bool stage_all(struct kept *kept, struct path_selection selection, const char *path,
                      struct problem *problem)
{
    AUTO_CLOSE int stage = remove_tree(AT_FDCWD, path) ? make_side(AT_FDCWD, path) : -1;
    AUTO_CLOSE int a = make_side(stage, "a");
    AUTO_CLOSE int b = make_side(stage, "b");
    if (a < 0 || b < 0)
        return problem_errno(problem, "cannot make %s", path);
    AUTO_FOLDER struct folder before = folder_of(a, PARENTS_MAKE);
    AUTO_FOLDER struct folder after = folder_of(b, PARENTS_MAKE);
    bool has_git_files = false;
    for (size_t i = 0; i < kept->list.count; i++) {
        const struct change *change = &kept->list.changes[i];
        if (!path_is_selected(selection, change->path) ||
            kept_compare(kept, change) == HOST_AS_AFTER)
            continue;
        const char *why = protected_why(kept->masks, kept->workspace, change);
        if (why)
            say("the patch leaves out %s, since %s", change->path, why);
        else if (is_in_git_directory(change->path))
            has_git_files = true;
        else if (!stage_one(kept, change, &before, &after))
            return problem_errno(problem, "cannot copy %s to compare it", change->path);
    }
    if (has_git_files)
        say("a patch cannot hold what is in a .git directory; `yett apply` carries that over");
    return true;
}

/* A sandbox's text must not command the user's terminal. */
static void show_on_terminal(FILE *patch)
{
    AUTO_FREE char *line = NULL;
    AUTO_BUF struct buf shown = {0};
    size_t capacity = 0;
    for (ssize_t len; (len = getline(&line, &capacity, patch)) > 0; buf_truncate(&shown, 0)) {
        struct slice rest = {line, (size_t)len - (line[len - 1] == '\n')}, piece;
        while (slice_take_until(&rest, '\t', &piece)) {
            terminal_escape(&shown, piece);
            buf_add_byte(&shown, '\t');
        }
        terminal_escape(&shown, rest);
        puts(buf_text(&shown));
    }
}

/* GIT_DIR names no repository, so git looks for none. */
static bool run_git(const char *stage, struct problem *problem)
{
    const char *const argv[] = {"git",
                                "-C",
                                stage,
                                "diff",
                                "--no-index",
                                "--no-prefix",
                                "--no-renames",
                                "--no-ext-diff",
                                "--no-textconv",
                                "--binary",
                                "a",
                                "b",
                                NULL};
    const char *const variables[] = {"GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1",
                                     "GIT_DIR=/nonexistent", NULL};
    int ends[2] = {-1, STDOUT_FILENO};
    if (isatty(STDOUT_FILENO) && pipe2(ends, O_CLOEXEC) != 0)
        return problem_errno(problem, "cannot make a pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t git;
    int error = posix_spawnp(&git, argv[0], &actions, NULL, (char **)argv, (char **)variables);
    posix_spawn_file_actions_destroy(&actions);
    if (ends[0] >= 0) {
        close(ends[1]);
        FILE *patch = must_have(fdopen(ends[0], "r"));
        show_on_terminal(patch);
        fclose(patch);
    }
    int status = 0;
    if (error)
        return problem_set(problem, "cannot run git, which writes the patch: %s; install it",
                           strerror(error));
    waitpid(git, &status, 0);
    /* It exits 1 when the trees differ. SIGPIPE means that the reader has seen enough. */
    return (WIFEXITED(status) ? WEXITSTATUS(status) <= 1 : WTERMSIG(status) == SIGPIPE) ||
           problem_set(problem, "git could not write the patch");
}

bool patch_print(struct kept *kept, struct path_selection selection, struct problem *problem)
{
    AUTO_FREE char *stage = path_join(kept->path, STAGE);
    bool printed = stage_all(kept, selection, stage, problem) && run_git(stage, problem);
    UNUSED bool removed = remove_tree(AT_FDCWD, stage);
    return printed &&
           (!kept->list.unread ||
            problem_set(problem, "the patch lacks %llu changes, such as %s",
                        (unsigned long long)kept->list.unread, kept->list.first_unread.text));
}
