#include "cli/kept_changes.h"

#include "base/file.h"
#include "sandbox/fs/owners.h"
#include "sandbox/git/kept.h"
#include "sandbox/plan.h"

#include <unistd.h>

static bool find_latest_here(struct registry_entry *entry, const char *directory,
                             struct problem *problem)
{
    CLEANUP(registry_list_free) struct registry_list list;
    if (!registry_list(&list, problem))
        return false;
    json_t *here = must_have(registry_string(slice_of(directory)));
    for (size_t i = list.count; i-- > 0;) {
        struct registry_entry *other = &list.entries[i];
        const char *workspace = registry_text(other, "workspace");
        if (!workspace[0] || !path_beneath(json_string_value(here), workspace))
            continue;
        if (!entry->path) {
            *entry = *other;
            *other = (struct registry_entry){.name = ""};
        } else if (!registry_has_changes(entry) && registry_has_changes(other)) {
            say("the earlier run %s has changes here; name it to use them", other->name);
        }
    }
    json_decref(here);
    return entry->path ||
           problem_set(problem, "no run has had %s as its workspace; name one from `yett ps --all`",
                       directory);
}

/* A word that names a file is a path, unless it is a sandbox's whole id. */
static bool find_named(struct registry_entry *entry, const char *word, struct problem *problem)
{
    if (!registry_find(entry, word, problem))
        return false;
    if (access(word, F_OK) != 0 || strcmp(registry_text(entry, "id"), word) == 0)
        return true;
    registry_entry_free(entry);
    return false;
}

/* By its text alone, since it may name a file that only the sandbox has. */
static const char *relative_to(struct arena *arena, const char *workspace, const char *directory,
                               const char *word)
{
    AUTO_FREE char *whole =
        path_join(path_beneath(directory, workspace) ? directory : workspace, word);
    AUTO_BUF struct buf plain = {0};
    for (struct slice rest = slice_of(whole); rest.len;) {
        struct slice name = slice_take_item(&rest, '/');
        const char *text = buf_text(&plain), *slash = strrchr(text, '/');
        if (slice_equal(name, SLICE("..")))
            buf_truncate(&plain, slash ? (size_t)(slash - text) : 0);
        else if (name.len && !slice_equal(name, SLICE(".")))
            buf_printf(&plain, "/%.*s", SLICE_ARG(name));
    }
    const char *rest = path_beneath(buf_text(&plain), workspace);
    return rest ? must_have((void *)arena_printf(arena, "%s", rest + (rest[0] == '/')).at) : NULL;
}

static bool select_paths(struct chosen_changes *chosen, char **words, size_t count,
                         const char *directory, struct problem *problem)
{
    const struct kept *kept = &chosen->kept;
    const char **paths = must_have(ARENA_NEW(&chosen->arena, const char *, count + 1));
    chosen->selection = (struct path_selection){paths, count};
    for (size_t i = 0; i < count; i++) {
        paths[i] = relative_to(&chosen->arena, kept->workspace, directory, words[i]);
        bool matches = paths[i] && !paths[i][0];
        for (size_t j = 0; paths[i] && !matches && j < kept->list.count; j++)
            matches = path_beneath(kept->list.changes[j].path, paths[i]) != NULL;
        if (!matches)
            return problem_set(problem, "\"%s\" is no sandbox, and no path that %s changed in %s",
                               words[i], registry_text(&chosen->entry, "id"), kept->workspace);
    }
    return true;
}

void kept_changes_reclaim(const struct registry_entry *entry)
{
    AUTO_FREE char *folder = path_join(entry->path, REGISTRY_CHANGES);
    if (strcmp(registry_state(entry), "lost") == 0)
        owners_reclaim(folder);
}

bool chosen_changes_open(struct chosen_changes *chosen, const struct arguments *arguments,
                         struct problem *problem)
{
    *chosen = (struct chosen_changes){0};
    struct registry_entry *entry = &chosen->entry;
    AUTO_FREE char *directory = getcwd(NULL, 0);
    if (!directory)
        return problem_errno(problem, "cannot find the working directory");
    const char *first = arguments->words[0];
    struct problem as_id = {0};
    bool named = first && find_named(entry, first, &as_id);
    bool found = named || find_latest_here(entry, directory, problem);
    if (!named && as_id.text[0] && !(found && registry_has_changes(entry))) {
        *problem = as_id;
        return false;
    }
    if (!found)
        return false;
    if (!registry_has_changes(entry)) {
        say("%s has no kept changes", registry_text(entry, "id"));
        return true;
    }
    if (entry->alive && json_is_true(json_object_get(entry->state, "changes_in_memory")))
        return problem_set(
            problem, "the changes of %s are in memory until it ends; `yett stop %s` saves them",
            registry_text(entry, "id"), registry_text(entry, "id"));
    kept_changes_reclaim(entry);
    AUTO_FREE char *folder = path_join(entry->path, REGISTRY_CHANGES);
    if (git_kept_exists(folder))
        chosen->git_changes = must_have(strdup(folder));
    if (chosen->git_changes && !kept_has_files(folder))
        return arguments->word_count == named ||
               problem_set(problem, "%s changed no file, only git's data; give no path",
                           registry_text(entry, "id"));
    return kept_open(&chosen->kept, folder, problem) &&
           select_paths(chosen, arguments->words + named, arguments->word_count - named, directory,
                        problem);
}

void chosen_changes_free(struct chosen_changes *chosen)
{
    kept_free(&chosen->kept);
    registry_entry_free(&chosen->entry);
    free(chosen->git_changes);
    arena_free(&chosen->arena);
}
