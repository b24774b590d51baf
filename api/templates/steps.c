#include "api/templates/steps.h"

#include "api/http/members.h"
#include "api/sandboxes/sandbox.h"
#include "api/templates/uploads.h"
#include "image/tree/tar_reader.h"

#include <unistd.h>

/* Not a login shell, whose profile would replace a PATH that ENV has set. */
#define RUN_SCRIPT "[ -x /bin/bash ] && exec /bin/bash -c \"$1\"; exec /bin/sh -c \"$1\""

/* `make_directory PATH` gives $owner the directories that it creates, and leaves the others. */
#define OWNER_PRELUDE                                                                              \
    "set -e; owner=$1; shift\n"                                                                    \
    "case $owner in *:*) ;; *[!0-9]*) owner=$owner: ;; *) owner=$owner:$owner ;; esac\n"           \
    "make_directory() {\n"                                                                         \
    "  [ ! -d \"${1:-/}\" ] || return 0\n"                                                         \
    "  make_directory \"${1%/*}\"\n"                                                               \
    "  [ -d \"$1\" ] || { mkdir \"$1\"; chown -- \"$owner\" \"$1\"; }\n"                           \
    "}\n"                                                                                          \
    "case $1 in /*) target=$1 ;; *) target=$PWD/$1 ;; esac\n"

static const char workdir_script[] =
    OWNER_PRELUDE "make_directory \"$target\"; cd \"$target\"; printf '%s\\0' \"$PWD\"";

/* Owner, target, source, mode, and "z" for gzip. */
static const char copy_script[] = OWNER_PRELUDE
    "stage=/tmp/.yett-copy-$$; mkdir -m 700 $stage; trap 'rm -rf $stage' EXIT\n"
    "mkdir $stage/files; tar -x${4}pof - -C $stage/files; source=$stage/files/$2\n"
    "chown -hR -- \"$owner\" \"$source\"\n"
    "[ -z \"$3\" ] || [ -L \"$source\" ] || chmod -R \"$3\" \"$source\"\n"
    "if [ -d \"$source\" ] && [ ! -L \"$source\" ]; then\n"
    "  make_directory \"$target\"\n"
    "  for entry in \"$source\"/* \"$source\"/.[!.]* \"$source\"/..?*; do\n"
    "    if [ -e \"$entry\" ] || [ -L \"$entry\" ]; then cp -af \"$entry\" \"$target/\"; fi\n"
    "  done\n"
    "else\n"
    "  make_directory \"${target%/*}\"; cp -af \"$source\" \"$target\"\n"
    "fi";

static const char user_script[] =
    "name=${1%%:*}; case $name in *[!0-9]*) ;; *) exit 0 ;; esac\n"
    "while IFS=: read -r known rest; do [ \"$known\" != \"$name\" ] || exit 0; done </etc/passwd\n"
    "PATH=$PATH:/usr/sbin:/sbin\n"
    "if command -v useradd >/dev/null; then exec useradd -m -- \"$name\"; fi\n"
    "exec adduser -D -- \"$name\"";

static const char first_script[] = "printf '%s\\0' \"$PWD\" \"$USER\"";

enum step_kind { STEP_RUN, STEP_COPY, STEP_ENV, STEP_WORKDIR, STEP_USER, STEP_FIRST };

static const struct {
    const char *type, *usage;
    size_t least, most;
} kinds[] = {
    [STEP_RUN] = {"RUN", "a command, and perhaps a user", 1, 2},
    [STEP_COPY] = {"COPY", "a source and a target, and perhaps an owner and an octal mode", 2, 4},
    [STEP_ENV] = {"ENV", "pairs of a name without '=' and a value", 2, SIZE_MAX},
    [STEP_WORKDIR] = {"WORKDIR", "a path", 1, 1},
    [STEP_USER] = {"USER", "a user", 1, 1},
};

static enum step_kind kind_of(const json_t *step)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (slice_equal_nocase(slice_of(json_text(step, "type")), slice_of(kinds[i].type)))
            return (enum step_kind)i;
    return STEP_FIRST;
}

static size_t argument_count(const json_t *step)
{
    return json_array_size(json_object_get(step, "args"));
}

static const char *argument(const json_t *step, size_t index)
{
    const char *text = json_string_value(json_array_get(json_object_get(step, "args"), index));
    return text ? text : "";
}

static int open_upload(const struct api *api, const struct api_key *key, const json_t *step,
                       struct problem *problem)
{
    const char *hash = json_text(step, "filesHash");
    if (!upload_check_hash(hash, problem))
        return -1;
    int file = upload_open(api, key, hash);
    if (file < 0)
        problem_set(problem, "the files with the hash %s have not been uploaded", hash);
    return file;
}

bool step_check(const struct api *api, const struct api_key *key, const json_t *step,
                struct problem *problem)
{
    enum step_kind kind = kind_of(step);
    if (kind == STEP_FIRST)
        return problem_set(problem, "its type must be RUN, COPY, ENV, WORKDIR or USER");
    size_t count = argument_count(step);
    bool fits = count >= kinds[kind].least && count <= kinds[kind].most && *argument(step, 0);
    for (size_t i = 0; kind == STEP_ENV && i < count; i += 2)
        fits = fits && i + 1 < count && *argument(step, i) && !strchr(argument(step, i), '=');
    if (kind == STEP_COPY)
        fits =
            fits && *argument(step, 1) && !argument(step, 3)[strspn(argument(step, 3), "01234567")];
    if (!fits)
        return problem_set(problem, "%s takes %s", kinds[kind].type, kinds[kind].usage);
    AUTO_CLOSE int files = kind == STEP_COPY ? open_upload(api, key, step, problem) : -1;
    return kind != STEP_COPY || files >= 0;
}

json_t *step_first(void)
{
    return must_have(json_object());
}

void step_describe(const json_t *step, struct buf *out)
{
    buf_add_text(out, json_text(step, "type"));
    for (size_t i = 0; i < argument_count(step); i++)
        if (*argument(step, i))
            buf_printf(out, " %s", argument(step, i));
}

json_t *step_shell_words(const char *command)
{
    return json_pack("[sssss]", "/bin/sh", "-c", RUN_SCRIPT, "sh", command);
}

/* Succeeds if a TCP socket listens on the port $1 (state 0A), or a UDP one is bound to it (07). */
static const char port_script[] =
    "port=$(printf %04X \"$1\")\n"
    "for table in tcp:0A tcp6:0A udp:07 udp6:07; do\n"
    "  while read -r _ address _ state _; do\n"
    "    [ \"${address#*:}:$state\" != \"$port:${table#*:}\" ] || exit 0\n"
    "  done </proc/net/${table%:*}\n"
    "done; exit 1";

/* The SDKs' waitForPort runs `ss`, which E2B installs in every image, and few images have. */
json_t *step_ready_words(const char *command)
{
    static const char before[] = "[ -n \"$(ss -Htuln sport = :", after[] = ")\" ]";
    if (!slice_starts(slice_of(command), slice_of(before)))
        return step_shell_words(command);
    const char *port = command + strlen(before);
    size_t digits = strspn(port, "0123456789");
    if (!digits || strcmp(port + digits, after) != 0)
        return step_shell_words(command);
    return json_pack("[sssss%]", "/bin/sh", "-c", port_script, "sh", port, digits);
}

/* `words` become $1 and so on. */
static void add_script(struct step_command *command, const char *script, const char *const *words)
{
    for (const char *const *word = NAMES("/bin/sh", "-c", script, "sh"); *word; word++)
        guest_list_add(&command->arguments, *word);
    while (words && *words)
        guest_list_add(&command->arguments, *words++);
}

/* As in a Dockerfile, $NAME and ${NAME...} are expanded, \$ is a dollar, and nothing is run. */
static void add_expanded(struct buf *script, const char *value)
{
    buf_add_text(script, " \"");
    for (const char *at = value; *at; at++) {
        bool names_variable = *at == '$' && (at[1] == '{' || at[1] == '_' ||
                                             (ascii_alnum(at[1]) && !ascii_digit(at[1])));
        if (at[0] == '\\' && at[1] == '$')
            at++;
        if (strchr("\\\"`$", *at) && !names_variable)
            buf_add_byte(script, '\\');
        buf_add_byte(script, *at);
    }
    buf_add_byte(script, '"');
}

static void prepare_env(const json_t *step, struct step_command *command)
{
    AUTO_BUF struct buf script = {0};
    buf_add_text(&script, "printf '%s\\0'");
    for (size_t i = 1; i < argument_count(step); i += 2)
        add_expanded(&script, argument(step, i));
    add_script(command, buf_text(&script), NULL);
}

/* The archive has only what a pattern matched, so the source is the directory before the pattern.
 */
static char *source_without_pattern(const char *source)
{
    size_t len = strcspn(source, "*?[{");
    if (source[len])
        while (len && source[len - 1] != '/')
            len--;
    return must_have(strndup(source, len));
}

bool step_prepare(const struct api *api, const struct api_key *key, const json_t *step,
                  const json_t *launch, bool has_root, struct step_command *command,
                  struct problem *problem)
{
    const char *user = *json_text(launch, "user") ? json_text(launch, "user") : API_DEFAULT_USER;
    *command = (struct step_command){.user = has_root ? "0" : NULL, .input = -1};
    switch (kind_of(step)) {
    case STEP_FIRST:
        command->user = NULL;
        command->has_result = true;
        add_script(command, first_script, NULL);
        break;
    case STEP_RUN:
        command->user = *argument(step, 1) ? argument(step, 1) : NULL;
        add_script(command, RUN_SCRIPT, NAMES(argument(step, 0)));
        break;
    case STEP_ENV:
        command->user = NULL;
        command->has_result = true;
        prepare_env(step, command);
        break;
    case STEP_WORKDIR:
        command->has_result = true;
        add_script(command, workdir_script, NAMES(user, argument(step, 0)));
        break;
    case STEP_USER:
        add_script(command, user_script, NAMES(argument(step, 0)));
        break;
    case STEP_COPY:
        command->input = open_upload(api, key, step, problem);
        if (command->input < 0)
            return false;
        AUTO_FREE char *source = source_without_pattern(argument(step, 0));
        add_script(command, copy_script,
                   NAMES(*argument(step, 2) ? argument(step, 2) : user, argument(step, 1), source,
                         argument(step, 3),
                         compression_of(command->input) == COMPRESSION_GZIP ? "z" : ""));
        break;
    }
    return !command->arguments.failed || problem_set(problem, "out of memory");
}

void step_command_free(struct step_command *command)
{
    buf_free(&command->arguments);
    close_descriptor(&command->input);
}

static bool take_text(struct slice *result, json_t *object, const char *name)
{
    struct slice text;
    return slice_take_until(result, '\0', &text) &&
           json_object_set_new(object, name, json_stringn(text.at, text.len)) == 0;
}

static bool apply_env(const json_t *step, struct slice result, json_t *launch)
{
    if (!json_object_get(launch, "env"))
        json_object_set_new(launch, "env", json_object());
    json_t *env = json_object_get(launch, "env");
    for (size_t i = 0; i < argument_count(step); i += 2)
        if (!take_text(&result, env, argument(step, i)))
            return false;
    return json_dumpb(env, NULL, 0, JSON_COMPACT) <= BUILD_VARIABLES_BYTES;
}

bool step_apply(const json_t *step, struct slice result, json_t *launch, struct problem *problem)
{
    bool read = true;
    switch (kind_of(step)) {
    case STEP_FIRST:
        read = take_text(&result, launch, "directory") &&
               (json_object_get(launch, "user") || take_text(&result, launch, "user"));
        break;
    case STEP_WORKDIR:
        read = take_text(&result, launch, "directory");
        break;
    case STEP_ENV:
        read = apply_env(step, result, launch);
        break;
    case STEP_USER:
        json_object_set_new(launch, "user", json_string(argument(step, 0)));
        break;
    case STEP_RUN:
    case STEP_COPY:
        break;
    }
    return read || problem_set(problem, "its result is too long, or is not UTF-8");
}
