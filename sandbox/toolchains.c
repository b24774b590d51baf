#include "sandbox/toolchains.h"

#include "base/file.h"
#include "sandbox/plan.h"

#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <unistd.h>

/* In `shown` and `hidden`, "~" is the home, "$NAME" a variable, and "^" the folder above the entry
 * of PATH. Any other starts at that entry. */
static const struct toolchain {
    const char *entry;  /* A pattern for the entry of PATH. */
    const char *marker; /* A file that must be there, from the entry. */
    const char *const *shown;
    const char *hidden; /* A pattern. */
} toolchains[] = {
    /* Not etc/, which has npm's global settings. */
    {"*/versions/node/*/bin", "node", NAMES("^/bin", "^/lib", "^/include", "^/share")},
    {"*pyenv/shims", "../versions",
     NAMES("^/bin", "^/libexec", "^/plugins", "^/pyenv.d", "^/shims", "^/version", "^/versions"),
     "^/versions/*/pip.conf"},
    {"*cargo/bin", "cargo", NAMES("^/bin", "$RUSTUP_HOME", "~/.rustup")},
    {"*", "uv", NAMES("uv", "uvx", "$UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python")},
    {"*/bin", "../pkg/tool",
     NAMES("^/bin", "^/pkg/tool", "^/pkg/include", "^/src", "^/lib", "^/api", "^/VERSION",
           "^/go.env")},
    {"*/go/bin", ".", NAMES("^/bin")},
};

static bool is_within(const char *path, const char *directory)
{
    char real[PATH_MAX];
    return directory && (path_beneath(path, directory) ||
                         (realpath(directory, real) && path_beneath(path, real)));
}

static bool is_listed(const struct sandbox_spec *spec, const char *path, bool only_writable)
{
    for (const struct sandbox_path *given = spec->paths; given; given = given->next)
        if ((given->writable || !only_writable) && is_within(path, given->path))
            return true;
    return is_within(path, spec->workspace) || is_within(path, spec->home);
}

bool spec_can_write(const struct sandbox_spec *spec, const char *host_path)
{
    /* Each folder on the way too, since a link at the end could lead out again. */
    char part[PATH_MAX], real[PATH_MAX];
    snprintf(part, sizeof part, "%s", host_path);
    for (char *end = part + strlen(part); end && end != part; end = strrchr(part, '/')) {
        *end = '\0';
        if (realpath(part, real) && is_listed(spec, real, true))
            return true;
    }
    return false;
}

bool spec_show_if_present(struct reader *reader, struct sandbox_spec *spec, const char *host_path)
{
    char real[PATH_MAX];
    if (!realpath(host_path, real) || access(real, R_OK) != 0 || spec_can_write(spec, host_path) ||
        is_listed(spec, host_path, false) || (plan_is_system(host_path) && plan_is_system(real)))
        return true;
    const char *home = getenv("HOME");
    if (home && is_within(home, real))
        return true;
    struct slice copy = arena_copy(reader->arena, slice_of(host_path));
    return sandbox_spec_add_flag(reader, "ro", must_have((void *)copy.at), spec);
}

static bool matches(const struct toolchain *toolchain, const char *entry)
{
    if (fnmatch(toolchain->entry, entry, 0) != 0)
        return false;
    AUTO_FREE char *marker = path_join(entry, toolchain->marker);
    return access(marker, F_OK) == 0;
}

bool toolchains_know(const char *directory)
{
    for (size_t i = 0; i < COUNT_OF(toolchains); i++)
        if (matches(&toolchains[i], directory))
            return true;
    return false;
}

/* NULL if it starts at a variable that is not set. */
static const char *expand(struct arena *arena, const char *entry, const char *pattern)
{
    if (pattern[0] == '^')
        return arena_printf(arena, "%.*s%s", (int)(strrchr(entry, '/') - entry), entry, pattern + 1)
            .at;
    if (pattern[0] != '~' && pattern[0] != '$')
        return arena_printf(arena, "%s/%s", entry, pattern).at;
    const char *start = getenv(pattern[0] == '~' ? "HOME" : pattern + 1);
    if (!start || start[0] != '/')
        return NULL;
    return arena_printf(arena, "%s%s", start, pattern[0] == '~' ? pattern + 1 : "").at;
}

static bool hide_matches(struct reader *reader, struct sandbox_spec *spec, const char *pattern)
{
    CLEANUP(globfree) glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct slice copy = arena_copy(reader->arena, slice_of(found.gl_pathv[i]));
        if (!sandbox_spec_add_flag(reader, "hide", must_have((void *)copy.at), spec))
            return false;
    }
    return true;
}

static bool add_toolchain(struct reader *reader, struct sandbox_spec *spec,
                          const struct toolchain *toolchain, const char *entry)
{
    for (const char *const *shown = toolchain->shown; *shown; shown++) {
        const char *path = expand(reader->arena, entry, *shown);
        if (path && !spec_show_if_present(reader, spec, path))
            return false;
    }
    return !toolchain->hidden ||
           hide_matches(reader, spec,
                        must_have((void *)expand(reader->arena, entry, toolchain->hidden)));
}

bool toolchains_add(struct reader *reader, struct sandbox_spec *spec)
{
    for (struct slice rest = slice_of(getenv("PATH")); rest.len && !spec->no_toolchains;) {
        struct slice text = slice_take_item(&rest, ':');
        while (slice_ends(text, SLICE("/")))
            text.len--;
        char entry[PATH_MAX];
        if (!slice_to_text(text, entry, sizeof entry) || entry[0] != '/' || plan_is_system(entry))
            continue;
        for (size_t i = 0; i < COUNT_OF(toolchains); i++)
            if (matches(&toolchains[i], entry) && !spec_can_write(spec, entry) &&
                !add_toolchain(reader, spec, &toolchains[i], entry))
                return false;
    }
    return true;
}
