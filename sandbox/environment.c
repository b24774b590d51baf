#include "sandbox/environment.h"

#include "ca/truststore/trust.h"
#include "image/image.h"
#include "sandbox/runtime.h"
#include "sandbox/toolchains.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#define JAVA_OPTIONS "JAVA_TOOL_OPTIONS"
#define IMAGE_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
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

static bool is_inherited(const struct plan *plan, struct slice name, const char *value)
{
    static const char *const paths[] = {"SHELL", "TERMINFO", "RUSTUP_HOME", "GOROOT",
                                        "UV_PYTHON_INSTALL_DIR"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (slice_equal(name, slice_of(paths[i])))
            return plan_shows(plan, value);
    static const char *const names[] = {
        "TERM",
        "COLORTERM",
        "COLORFGBG",
        "TERM_PROGRAM",
        "TERM_PROGRAM_VERSION",
        "VTE_VERSION",
        "NO_COLOR",
        "FORCE_COLOR",
        "CLICOLOR",
        "CLICOLOR_FORCE",
        "LS_COLORS",
        "PYENV_VERSION",
        "RUSTUP_TOOLCHAIN",
        "TZ",
        "LANG",
        "LANGUAGE",
        "LC_ALL",
        "LC_ADDRESS",
        "LC_COLLATE",
        "LC_CTYPE",
        "LC_IDENTIFICATION",
        "LC_MEASUREMENT",
        "LC_MESSAGES",
        "LC_MONETARY",
        "LC_NAME",
        "LC_NUMERIC",
        "LC_PAPER",
        "LC_TELEPHONE",
        "LC_TIME",
    };
    /* An image seldom has the caller's locale. */
    if (plan->image && (slice_starts(name, SLICE("LANG")) || slice_starts(name, SLICE("LC_"))))
        return false;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (slice_equal(name, slice_of(names[i])))
            return true;
    return false;
}

/* The folder itself, or a single program in it. */
static bool shows_programs_in(const struct plan *plan, const char *directory)
{
    for (size_t i = 0; i < plan->share_count && directory[0] == '/'; i++) {
        const struct share *share = &plan->shares[i];
        const char *rest = path_beneath(share->alias ? share->alias : share->target, directory);
        if (rest && rest[0] && !strchr(rest + 1, '/') && share->kind == SHARE_READ_ONLY)
            return true;
    }
    return plan_shows(plan, directory);
}

static void add_inherited(struct buf *list, const struct plan *plan, json_t *attached)
{
    for (char **entry = environ; *entry; entry++) {
        struct slice name, value = slice_of(*entry);
        if (slice_take_until(&value, '=', &name) &&
            is_inherited(plan, name, value.len ? value.at : "") && !is_withheld(attached, name))
            add(list, name, value.len ? value.at : "");
    }
    if (plan->image) {
        add_named(list, "PATH", IMAGE_PATH);
        for (const char *const *entry = plan->image->config.env; *entry; entry++)
            if (strchr(*entry, '=') && **entry != '=')
                buf_printf(list, "%s%c", *entry, '\0');
        return;
    }
    AUTO_BUF struct buf visible = {0};
    for (struct slice rest = slice_of(getenv("PATH")); rest.len;) {
        char directory[PATH_MAX];
        if (slice_to_text(slice_take_item(&rest, ':'), directory, sizeof directory) &&
            shows_programs_in(plan, directory))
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

/* The variable is a list of options, and the last of a name holds. */
static void join_java_options(struct buf *list, const char *value)
{
    AUTO_BUF struct buf joined = {0};
    for (struct slice rest = buf_slice(list), entry; slice_take_until(&rest, '\0', &entry);)
        if (slice_take_prefix(&entry, SLICE(JAVA_OPTIONS "=")))
            buf_printf(&joined, "%.*s ", SLICE_ARG(entry));
    buf_add_text(&joined, value);
    add_named(list, JAVA_OPTIONS, buf_text(&joined));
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
        if (strcmp(name, JAVA_OPTIONS) == 0)
            join_java_options(list, value);
        else
            add_named(list, name, value);
    }
    return true;
}

bool environment_build(struct buf *list, const struct plan *plan, json_t *attached,
                       struct slice leases, struct problem *problem)
{
    if (plan->runtime->environment)
        buf_add(list, plan->runtime->environment());
    add_inherited(list, plan, attached);
    /* Where these are missing, the guest takes them from the user's account. */
    if (plan_has_own_home(plan) && !plan->spec->user_account)
        add_named(list, "HOME", SANDBOX_HOME);
    if (!plan->user_name && !plan->spec->user_account) {
        add_named(list, "USER", SANDBOX_USER);
        add_named(list, "LOGNAME", SANDBOX_USER);
    }
    if (plan->git_settings.len)
        add_named(list, "GIT_CONFIG_SYSTEM", SANDBOX_GIT_SETTINGS);
    buf_add(list, buf_slice(&plan->devices.environment));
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

bool environment_find_program(const struct plan *plan, const char *name, char found[PATH_MAX])
{
    for (struct slice rest = slice_of(getenv("PATH")); rest.len;) {
        struct slice directory = slice_take_item(&rest, ':');
        snprintf(found, PATH_MAX, "%.*s/%s", SLICE_ARG(directory), name);
        struct stat status;
        if (found[0] == '/' && stat(found, &status) == 0 && S_ISREG(status.st_mode) &&
            access(found, X_OK) == 0 && (!plan || plan_shows(plan, found)))
            return true;
    }
    return false;
}

static bool find_on_host(const char *name, char found[PATH_MAX])
{
    return strchr(name, '/') ? realpath(name, found) != NULL
                             : environment_find_program(NULL, name, found);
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

/* The flags that show a program which the sandbox does not see. */
static const char *remedy(const char *program, struct buf *out)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%.*s", (int)(strrchr(program, '/') - program), program);
    if (toolchains_know(directory))
        buf_printf(out, "put %s on PATH, and do not use --no-toolchains", directory);
    else
        buf_printf(out, "add --ro %.*s", toolchain_length(program), program);
    return buf_text(out);
}

void environment_say_if_another_runs(const struct plan *plan)
{
    const char *name = plan->command[0];
    char theirs[PATH_MAX], other[PATH_MAX];
    AUTO_BUF struct buf advice = {0};
    if (name && !plan->image && !strchr(name, '/') &&
        environment_find_program(NULL, name, theirs) && !plan_shows(plan, theirs) &&
        environment_find_program(plan, name, other))
        say("running %s, because the sandbox does not see %s; %s", other, theirs,
            remedy(theirs, &advice));
}

void environment_explain_missing(const struct plan *plan, struct problem *problem)
{
    const char *name = plan->command[0];
    char found[PATH_MAX], real[PATH_MAX];
    if (plan->image)
        problem_set(problem, "%s: not found in %s, or its interpreter is not", name,
                    plan->image->name);
    else if (!find_on_host(name, found) || !realpath(found, real))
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
        AUTO_BUF struct buf advice = {0};
        problem_set(problem, "%s: not found in the sandbox, which does not see %s; %s", name,
                    unseen, remedy(unseen, &advice));
    }
}
