#include "sandbox/environment.h"

#include "ca/truststore/trust.h"
#include "sandbox/runtime.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#define FALLBACK_PATH "/usr/local/bin:/usr/bin:/bin"

static void add(struct buf *list, struct slice name, const char *value)
{
    buf_printf(list, "%.*s=%s%c", SLICE_ARG(name), value, '\0');
}

static void add_named(void *list, const char *name, const char *value)
{
    add(list, slice_of(name), value);
}

static bool is_withheld(json_t *attached, struct slice name)
{
    json_t *names = json_object_get(attached, "withheld");
    for (size_t i = 0; i < json_array_size(names); i++)
        if (slice_equal(slice_of(json_string_value(json_array_get(names, i))), name))
            return true;
    return false;
}

static bool is_inherited(struct slice name)
{
    static const char *const names[] = {
        "TERM",         "TZ",          "LANG",     "LANGUAGE",          "LC_ALL",
        "LC_ADDRESS",   "LC_COLLATE",  "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT",
        "LC_MESSAGES",  "LC_MONETARY", "LC_NAME",  "LC_NUMERIC",        "LC_PAPER",
        "LC_TELEPHONE", "LC_TIME",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (slice_equal(name, slice_of(names[i])))
            return true;
    return false;
}

static void add_inherited(struct buf *list, const struct plan *plan, json_t *attached)
{
    for (char **entry = environ; *entry; entry++) {
        struct slice name, value = slice_of(*entry);
        if (slice_take_until(&value, '=', &name) && is_inherited(name) &&
            !is_withheld(attached, name))
            add(list, name, value.len ? value.at : "");
    }
    AUTO_BUF struct buf visible = {0};
    for (struct slice rest = slice_of(getenv("PATH")); rest.len;) {
        char directory[PATH_MAX];
        if (slice_to_text(slice_take_item(&rest, ':'), directory, sizeof directory) &&
            plan_shows(plan, directory))
            buf_printf(&visible, "%s%s", visible.len ? ":" : "", directory);
    }
    add_named(list, "PATH", visible.len ? buf_text(&visible) : FALLBACK_PATH);
}

static bool is_overridden(const struct sandbox_variable *first,
                          const struct sandbox_variable *variable)
{
    for (; first != variable; first = first->next)
        if (strcmp(first->name, variable->name) == 0)
            return true;
    return false;
}

static bool add_asked(struct buf *list, const struct plan *plan, json_t *attached,
                      struct problem *problem)
{
    const struct sandbox_variable *first = plan->spec->variables;
    for (const struct sandbox_variable *variable = first; variable; variable = variable->next) {
        const char *name = variable->name,
                   *value = variable->value ? variable->value : getenv(name);
        if (!value || is_overridden(first, variable) ||
            json_object_get(json_object_get(attached, "env"), name))
            continue;
        if (!variable->value && is_withheld(attached, slice_of(name)))
            return problem_set(problem,
                               "--env %s would put a secret in the sandbox; give the "
                               "secret `placeholder: %s` instead",
                               name, name);
        add_named(list, name, value);
    }
    return true;
}

bool environment_build(struct buf *list, const struct plan *plan, json_t *attached,
                       struct slice leases, struct problem *problem)
{
    buf_add(list, plan->runtime->environment);
    add_inherited(list, plan, attached);
    add_named(list, "HOME", SANDBOX_HOME);
    add_named(list, "USER", SANDBOX_USER);
    add_named(list, "LOGNAME", SANDBOX_USER);
    trust_each_variable(SANDBOX_TRUST_DIRECTORY, add_named, list);
    if (!add_asked(list, plan, attached, problem))
        return false;
    json_t *placeholders = json_object_get(attached, "env");
    for (void *at = json_object_iter(placeholders); at;
         at = json_object_iter_next(placeholders, at))
        if (json_is_string(json_object_iter_value(at)))
            add_named(list, json_object_iter_key(at),
                      json_string_value(json_object_iter_value(at)));
    uint8_t kind;
    for (struct slice name, value; environment_take_lease(&leases, &kind, &name, &value);)
        if (kind == 'e')
            add(list, name, value.len ? value.at : "");
    return !list->failed || problem_set(problem, "out of memory");
}

bool environment_take_lease(struct slice *list, uint8_t *kind, struct slice *name,
                            struct slice *value)
{
    return slice_take_u8(list, kind) && slice_take_until(list, '\0', name) &&
           slice_take_until(list, '\0', value);
}

static bool find_on_host(const char *name, char found[PATH_MAX])
{
    if (strchr(name, '/'))
        return realpath(name, found) != NULL;
    for (struct slice rest = slice_of(getenv("PATH")); rest.len;) {
        struct slice directory = slice_take_item(&rest, ':');
        snprintf(found, PATH_MAX, "%.*s/%s", SLICE_ARG(directory), name);
        struct stat status;
        if (found[0] == '/' && stat(found, &status) == 0 && S_ISREG(status.st_mode) &&
            access(found, X_OK) == 0)
            return true;
    }
    return false;
}

/* A toolchain needs more than its bin directory: this is what holds that, or the shims. */
static int toolchain_length(const char *program)
{
    struct slice directory = {program, (size_t)(strrchr(program, '/') - program)};
    const char *home = getenv("HOME");
    const char *rest = home && home[1] ? path_beneath(program, home) : NULL;
    if (rest && rest[0] && rest[1] == '.' && strchr(rest + 1, '/') &&
        !path_beneath(rest, "/.local"))
        return (int)(strchr(rest + 1, '/') - program);
    if (rest && rest[0] && strchr(rest + 1, '/') == program + directory.len)
        return (int)directory.len;
    return (int)(directory.len - (slice_ends(directory, SLICE("/bin")) ? strlen("/bin") : 0));
}

void environment_explain_missing(const struct plan *plan, struct problem *problem)
{
    const char *name = plan->command[0];
    char found[PATH_MAX], real[PATH_MAX];
    if (!find_on_host(name, found) || !realpath(found, real))
        problem_set(problem, "%s: command not found", name);
    else if (name[0] != '/' && strchr(name, '/') && !plan->spec->workspace)
        problem_set(
            problem,
            "%s: not found, because the sandbox starts in an empty directory; add --workspace .",
            name);
    else if (plan_shows(plan, found) && plan_shows(plan, real))
        problem_set(problem,
                    "%s: not found in the sandbox, or its interpreter is not; show that with --ro",
                    name);
    else {
        const char *unseen = plan_shows(plan, found) ? real : found;
        problem_set(problem, "%s: not found in the sandbox, which does not see %s; add --ro %.*s",
                    name, unseen, toolchain_length(unseen), unseen);
    }
}
