#include "base/file.h"
#include "cli/agent/agent.h"
#include "sandbox/environment.h"
#include "sandbox/toolchains.h"

#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#define MODULES "/node_modules/"

enum { FIRST_LINE_BYTES = 128 };

/* Where installers put programs that a shell with no start-up file would not find. */
static const char *const usual_places[] = {".local/bin", ".npm-global/bin", ".bun/bin",
                                           ".nvm/versions/node/*/bin"};

/* Of several versions, the newest. It joins PATH, since its interpreter may lie beside it. */
static bool find_in(const char *folders, const char *program, char found[PATH_MAX])
{
    AUTO_FREE char *pattern = path_join(folders, program);
    CLEANUP(globfree) glob_t matches = {0};
    glob(pattern, 0, NULL, &matches);
    const char *best = NULL;
    for (size_t i = 0; i < matches.gl_pathc; i++)
        if (access(matches.gl_pathv[i], X_OK) == 0 &&
            (!best || strverscmp(matches.gl_pathv[i], best) > 0))
            best = matches.gl_pathv[i];
    if (!best)
        return false;
    snprintf(found, PATH_MAX, "%s", best);
    AUTO_BUF struct buf path = {0};
    buf_printf(&path, "%s:%.*s", getenv("PATH") ? getenv("PATH") : "/usr/bin:/bin",
               (int)(strrchr(best, '/') - best), best);
    return setenv("PATH", buf_text(&path), 1) == 0;
}

static bool find(const struct agent *agent, const struct sandbox_spec *spec, char found[PATH_MAX])
{
    const char *program = agent->spec.program, *path = NULL;
    struct reader *reader = agent->reader;
    if (strchr(program, '/')) {
        struct node node = {.kind = NODE_TEXT, .origin = agent->origin, .text = slice_of(program)};
        return read_path(reader, &node, &path) && slice_to_text(slice_of(path), found, PATH_MAX) &&
               access(found, X_OK) == 0;
    }
    if (environment_find_program(NULL, program, found))
        return true;
    snprintf(found, PATH_MAX, "%s" MODULES ".bin/%s", spec->workspace, program);
    if (access(found, X_OK) == 0)
        return true;
    for (size_t i = 0; i < node_list_count(agent->spec.search); i++)
        if (read_path(reader, node_list_item(agent->spec.search, i), &path) &&
            find_in(path, program, found))
            return true;
    for (size_t i = 0; reader->home && i < COUNT_OF(usual_places); i++) {
        AUTO_FREE char *folders = path_join(reader->home, usual_places[i]);
        if (find_in(folders, program, found))
            return true;
    }
    return false;
}

/* The NAME of a first line "#!/usr/bin/env NAME", perhaps with options before it. */
static bool read_interpreter(const char *script, char name[FIRST_LINE_BYTES])
{
    char start[FIRST_LINE_BYTES];
    AUTO_CLOSE int fd = open(script, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t len = fd < 0 ? -1 : read(fd, start, sizeof start);
    struct slice text = {start, len > 0 ? (size_t)len : 0}, line = slice_take_item(&text, '\n');
    if (!slice_take_prefix(&line, SLICE("#!/usr/bin/env ")))
        return false;
    struct slice word;
    do
        word = slice_take_item(&line, ' ');
    while (line.len && slice_starts(word, SLICE("-")));
    return !slice_has_byte(word, '/') && slice_to_text(word, name, FIRST_LINE_BYTES);
}

/* A package's dependencies may be anywhere in the outermost node_modules. pnpm installs a script in
 * place of a link, and the packages beside it. */
static bool show_packages(struct reader *reader, struct sandbox_spec *spec, const char *real)
{
    char folder[PATH_MAX];
    const char *modules = strstr(real, MODULES), *name = strrchr(real, '/');
    if (modules)
        snprintf(folder, sizeof folder, "%.*s/node_modules", (int)(modules - real), real);
    else if (slice_ends((struct slice){real, (size_t)(name - real)}, SLICE("/pnpm")))
        snprintf(folder, sizeof folder, "%.*s/global", (int)(name - real), real);
    else
        return true;
    return spec_show_if_present(reader, spec, folder);
}

static bool show_installation(const struct agent *agent, struct sandbox_spec *spec,
                              const char *found, const char *real)
{
    struct reader *reader = agent->reader;
    for (size_t i = 0; i < node_list_count(agent->spec.show); i++) {
        const char *path = NULL;
        if (!read_path(reader, node_list_item(agent->spec.show, i), &path) ||
            !spec_show_if_present(reader, spec, path))
            return false;
    }
    return show_packages(reader, spec, real) && spec_show_if_present(reader, spec, found) &&
           spec_show_if_present(reader, spec, real);
}

const char *agent_show_program(const struct agent *agent, struct sandbox_spec *spec)
{
    if (spec->image)
        return agent->spec.program;
    struct reader *reader = agent->reader;
    char found[PATH_MAX], real[PATH_MAX], name[FIRST_LINE_BYTES], interpreter[PATH_MAX];
    if (!find(agent, spec, found) || !realpath(found, real)) {
        problem_set(reader->problem,
                    "cannot find the program %s, on PATH or in this project; install it first",
                    agent->spec.program);
        return NULL;
    }
    /* An earlier sandbox could have made that file, so it decides nothing about what is shown. */
    bool is_trusted = !spec_can_write(spec, found);
    if (!toolchains_add(reader, spec) ||
        (is_trusted && !show_installation(agent, spec, found, real)))
        return NULL;
    if (read_interpreter(real, name) && (is_trusted || strcmp(name, "node") == 0) &&
        environment_find_program(NULL, name, interpreter) &&
        !spec_show_if_present(reader, spec, interpreter))
        return NULL;
    return must_have((void *)arena_copy(reader->arena, slice_of(real)).at);
}
