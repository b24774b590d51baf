#include "sandbox/changes/notable.h"

#include "base/file.h"

#include <fts.h>

enum { MOST_NAMED = 12, MOST_EXAMINED = 2000 };

/* A name also stands for all beneath it. */
static const char *const notable_paths[] = {
    /* Shells and version managers. */
    ".envrc", ".mise.toml", "mise.toml",
    /* Editors. */
    ".vscode", ".idea", ".zed", ".devcontainer", ".dir-locals.el", ".exrc", ".nvim.lua",
    /* Agents. */
    ".claude", ".mcp.json", ".codex", ".gemini", ".cursor", ".opencode", "opencode.json",
    "opencode.jsonc",
    /* Hook managers, package managers and CI. */
    ".pre-commit-config.yaml", "lefthook.yml", ".husky", ".npmrc", ".yarnrc.yml", ".pnpmfile.cjs",
    ".cargo/config.toml", ".github/workflows"};

struct names {
    struct buf text;
    size_t count;
};

static void add_name(struct names *names, const char *path, const char *remark)
{
    if (names->count++ < MOST_NAMED)
        buf_printf(&names->text, "%s%s%s", names->text.len ? ", " : "", path, remark);
}

static void report(struct names *names)
{
    if (names->count > MOST_NAMED)
        buf_printf(&names->text, " and %zu more", names->count - MOST_NAMED);
    if (names->count)
        say("programs on the host act on these by themselves, so read them first: %s",
            buf_text(&names->text));
    buf_free(&names->text);
}

static bool starts_with_component(const char *path, const char *name)
{
    size_t len = strlen(name);
    return strncasecmp(path, name, len) == 0 && (!path[len] || path[len] == '/');
}

/* At any depth, since a shell or an editor may be opened in any folder. */
static bool is_notable(const char *path)
{
    for (const char *rest = path; rest; rest = strchr(rest, '/') ? strchr(rest, '/') + 1 : NULL) {
        if (starts_with_component(rest, "node_modules"))
            return false;
        for (size_t i = 0; i < COUNT_OF(notable_paths); i++)
            if (starts_with_component(rest, notable_paths[i]))
                return true;
    }
    return false;
}

void notable_report(const struct change_list *list)
{
    struct names names = {0};
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->changes[i];
        const char *slash = strrchr(change->path, '/');
        if (change->kind == CHANGE_DELETED || (change->flags & CHANGE_SAME))
            continue;
        if (change->kind == CHANGE_CREATED && !strcasecmp(slash ? slash + 1 : change->path, ".git"))
            add_name(&names, change->path, " (a new repository)");
        else if (!S_ISDIR(change->mode) && is_notable(change->path))
            add_name(&names, change->path, "");
    }
    report(&names);
}

void notable_report_written(const char *directory, uint64_t since_ns)
{
    struct names names = {0};
    for (size_t i = 0; i < COUNT_OF(notable_paths); i++) {
        AUTO_FREE char *path = path_join(directory, notable_paths[i]);
        FTS *walk = must_have(fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL));
        size_t examined = 0;
        for (FTSENT *entry; (entry = fts_read(walk));) {
            if (++examined > MOST_EXAMINED) {
                add_name(&names, notable_paths[i], " (too large to examine)");
                break;
            }
            if ((entry->fts_info == FTS_F || entry->fts_info == FTS_SL) &&
                file_version_of(entry->fts_statp).changed_ns > since_ns)
                add_name(&names, entry->fts_path + strlen(directory) + 1, "");
        }
        fts_close(walk);
    }
    report(&names);
}
