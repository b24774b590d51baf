#include "base/file.h"
#include "cli/agent/agent.h"

#include <unistd.h>

static const struct {
    const char *name, *bytes;
    size_t len;
} built_in[] = {
#include "cli_data.inc"
};

static const char *keep(struct agent *agent, struct slice text)
{
    return must_have((void *)arena_printf(agent->reader->arena, "%.*s", SLICE_ARG(text)).at);
}

static struct slice stem(const char *path)
{
    struct slice name = slice_of(strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
    struct slice before_dot = slice_first(name, slice_find_byte(name, '.'));
    return before_dot.len ? before_dot : name;
}

static bool read_file(struct agent *agent, const char *path)
{
    AUTO_BUF struct buf text = {0};
    if (!file_read(path, AGENT_MAX_BYTES, &text, agent->reader->problem))
        return false;
    if (slice_has_byte(buf_slice(&text), '\0'))
        return problem_set(agent->reader->problem, "%s is not UTF-8 text; save it as that", path);
    AUTO_FREE char *absolute = path_join(agent->reader->directory, path);
    agent->file = keep(agent, slice_of(absolute));
    agent->origin = keep(agent, slice_of(path));
    agent->yaml = slice_of(keep(agent, buf_slice(&text)));
    return true;
}

static bool find_named(struct agent *agent, const char *name)
{
    const char *config = getenv("XDG_CONFIG_HOME"), *home = agent->reader->home;
    AUTO_BUF struct buf own = {0};
    AUTO_BUF struct buf names = {0};
    if (config && config[0] == '/')
        buf_add_text(&own, config);
    else
        buf_printf(&own, "%s/.config", home ? home : "/nonexistent");
    buf_printf(&own, "/yett/agents/%s.yaml", name);
    if (access(buf_text(&own), F_OK) == 0)
        return read_file(agent, buf_text(&own));
    for (size_t i = 0; i < COUNT_OF(built_in); i++) {
        struct slice known = stem(built_in[i].name);
        buf_printf(&names, "%.*s, ", SLICE_ARG(known));
        if (slice_equal(known, slice_of(name))) {
            agent->origin = built_in[i].name;
            agent->yaml = slice_of(keep(agent, (struct slice){built_in[i].bytes, built_in[i].len}));
            return true;
        }
    }
    return problem_set(agent->reader->problem,
                       "there is no agent \"%s\"; name %sor a definition's file, or write %s", name,
                       buf_text(&names), buf_text(&own));
}

bool agent_load(struct agent *agent, const char *wanted)
{
    agent->name = keep(agent, stem(wanted));
    return (strpbrk(wanted, "/.") ? read_file(agent, wanted) : find_named(agent, wanted)) &&
           agent_spec_read(agent->reader, agent->origin, agent->yaml, &agent->spec);
}
