#include "policy/spec/sandbox.h"

enum key {
    KEY_WORKSPACE,
    KEY_HOME,
    KEY_RO,
    KEY_RW,
    KEY_OUT,
    KEY_ENV,
    KEY_PUBLISH,
    KEY_MEMORY,
    KEY_CPUS,
    KEY_CPU_TIME,
    KEY_PIDS,
    KEY_DISK,
    KEY_IO,
    KEY_BANDWIDTH,
    KEY_TIMEOUT,
    KEY_PROFILE,
    KEY_RUNTIME,
    KEY_IMAGE,
    KEY_USER,
    KEY_ID,
    KEY_TRACE,
    KEY_PTRACE,
    KEY_NESTED,
    KEY_HIDE,
    KEY_PROGRAM,
    KEY_DEVICE,
    KEY_NO_TOOLCHAINS,
    KEY_WRITABLE_GIT,
    KEY_RM,
    KEY_ASK,
    KEY_COUNT,
};

static const char *const keys[KEY_COUNT + 1] = {
    [KEY_WORKSPACE] = "workspace",
    [KEY_HOME] = "home",
    [KEY_RO] = "ro",
    [KEY_RW] = "rw",
    [KEY_OUT] = "out",
    [KEY_ENV] = "env",
    [KEY_PUBLISH] = "publish",
    [KEY_MEMORY] = "memory",
    [KEY_CPUS] = "cpus",
    [KEY_CPU_TIME] = "cpu_time",
    [KEY_PIDS] = "pids",
    [KEY_DISK] = "disk",
    [KEY_IO] = "io",
    [KEY_BANDWIDTH] = "bandwidth",
    [KEY_TIMEOUT] = "timeout",
    [KEY_PROFILE] = "profile",
    [KEY_RUNTIME] = "runtime",
    [KEY_IMAGE] = "image",
    [KEY_USER] = "user",
    [KEY_ID] = "id",
    [KEY_TRACE] = "trace",
    [KEY_PTRACE] = "ptrace",
    [KEY_NESTED] = "nested",
    [KEY_HIDE] = "hide",
    [KEY_PROGRAM] = "program",
    [KEY_DEVICE] = "device",
    [KEY_NO_TOOLCHAINS] = "no_toolchains",
    [KEY_WRITABLE_GIT] = "writable_git",
    [KEY_RM] = "rm",
    [KEY_ASK] = "ask",
};

enum { MOST_CPUS = 4096, MOST_PIDS = 4 * 1024 * 1024, FLAG_BYTES = 32 };

static enum key key_named(struct slice name)
{
    for (enum key key = 0; key < KEY_COUNT; key++) {
        struct slice known = slice_of(keys[key]);
        bool same = known.len == name.len;
        for (size_t i = 0; same && i < name.len; i++)
            same = known.at[i] == (name.at[i] == '-' ? '_' : name.at[i]);
        if (same)
            return key;
    }
    return KEY_COUNT;
}

/* A node in the same place that holds a part of the text. */
static bool part_of(struct reader *reader, const struct node *whole, struct slice text,
                    struct node *part)
{
    char *copy = reader_alloc(reader, text.len + 1, 1);
    if (!copy)
        return false;
    if (text.len)
        memcpy(copy, text.at, text.len);
    *part = *whole;
    part->text = (struct slice){copy, text.len};
    return true;
}

static bool read_workspace(struct reader *reader, const struct node *node,
                           struct sandbox_spec *spec)
{
    struct slice text;
    struct node directory;
    if (!read_text(reader, node, &text))
        return false;
    if (slice_ends(text, SLICE(":ro")))
        return node_error(reader, node,
                          "a workspace is DIR (copy-on-write) or DIR:rw; for a read-only "
                          "directory use `ro`");
    spec->write_through = slice_ends(text, SLICE(":rw"));
    if (spec->write_through)
        text.len -= strlen(":rw");
    return part_of(reader, node, text, &directory) &&
           read_path(reader, &directory, &spec->workspace);
}

static bool add_path(struct reader *reader, const struct node *node, enum key key,
                     const struct sandbox_path **list)
{
    size_t count = 0;
    for (const struct sandbox_path *path = *list; path; path = path->next)
        count++;
    if (count == SANDBOX_MAX_PATHS)
        return node_error(reader, node, "more than %d paths; name a directory that holds several",
                          SANDBOX_MAX_PATHS);
    struct sandbox_path *path = READER_NEW(reader, struct sandbox_path, 1);
    bool is_name = (key == KEY_PROGRAM && !slice_has_byte(node->text, '/')) ||
                   (key == KEY_DEVICE && slice_has_byte(node->text, '='));
    if (!path || !(is_name ? read_string : read_path)(reader, node, &path->path))
        return false;
    path->writable = key == KEY_RW;
    path->next = *list;
    *list = path;
    return true;
}

static bool add_variable(struct reader *reader, const struct node *at, struct slice name,
                         const char *value, struct sandbox_spec *spec)
{
    if (!is_variable_name(name))
        return node_error(reader, at,
                          "write NAME or NAME=VALUE, where a name has letters, digits and '_'");
    struct node copy;
    struct sandbox_variable *variable = READER_NEW(reader, struct sandbox_variable, 1);
    if (!variable || !part_of(reader, at, name, &copy))
        return false;
    *variable = (struct sandbox_variable){spec->variables, copy.text.at, value};
    spec->variables = variable;
    return true;
}

/* NAME, NAME=VALUE, or a mapping of names to values. Values keep their spaces. */
static bool add_variables(struct reader *reader, const struct node *node, struct sandbox_spec *spec)
{
    struct slice name, rest = node->text;
    if (node->kind == NODE_TEXT && slice_take_until(&rest, '=', &name))
        return add_variable(reader, node, name, rest.len ? rest.at : "", spec);
    if (node->kind != NODE_MAP)
        return read_text(reader, node, &name) && add_variable(reader, node, name, NULL, spec);
    for (size_t i = 0; i < node->count; i++) {
        const struct node *key = node_key(node, i), *value = node_value(node, i);
        if (value->kind == NODE_LIST || value->kind == NODE_MAP)
            return node_error(reader, value, "a variable's value is text; put it in quotes");
        if (!add_variable(reader, key, key->text, value->kind == NODE_TEXT ? value->text.at : NULL,
                          spec))
            return false;
    }
    return true;
}

static bool parse_port(struct slice text, uint16_t *port)
{
    uint64_t number;
    if (!slice_to_u64(text, &number) || number == 0 || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool add_port(struct reader *reader, const struct node *node, struct sandbox_spec *spec)
{
    struct slice inside, host;
    struct sandbox_port *port = READER_NEW(reader, struct sandbox_port, 1);
    if (!port || !read_text(reader, node, &inside))
        return false;
    if (!slice_take_until(&inside, ':', &host))
        host = inside;
    if (!parse_port(host, &port->host) || !parse_port(inside, &port->inside))
        return node_error(reader, node, "write PORT or HOST_PORT:SANDBOX_PORT, from 1 to 65535");
    size_t count = 0;
    for (const struct sandbox_port *other = spec->ports; other; other = other->next, count++)
        if (other->host == port->host)
            return other->inside == port->inside ||
                   node_error(reader, node, "the host's port %u is already published; pick another",
                              port->host);
    if (count == SANDBOX_MAX_PORTS)
        return node_error(reader, node, "more than %d ports; publish fewer", SANDBOX_MAX_PORTS);
    port->next = spec->ports;
    spec->ports = port;
    return true;
}

static bool read_size_from(struct reader *reader, const struct node *node, uint64_t least,
                           uint64_t *bytes)
{
    if (!read_size(reader, node, bytes))
        return false;
    return *bytes >= least || node_error(reader, node, "the least is 1%s; is a unit missing?",
                                         least == MIB ? "MiB" : "KiB");
}

/* A size, with or without "/s". */
static bool read_speed(struct reader *reader, const struct node *node, uint64_t *bytes)
{
    struct slice text;
    struct node size;
    if (!read_text(reader, node, &text))
        return false;
    if (slice_ends(text, SLICE("/s")))
        text.len -= strlen("/s");
    return part_of(reader, node, text, &size) && read_size_from(reader, &size, KIB, bytes);
}

static bool read_cpus(struct reader *reader, const struct node *node, uint64_t *millicpus)
{
    double cpus;
    if (!read_decimal(reader, node, &cpus))
        return false;
    if (cpus < 0.01 || cpus > MOST_CPUS)
        return node_error(reader, node, "give a number of CPUs from 0.01 to %d", MOST_CPUS);
    *millicpus = (uint64_t)(cpus * 1e6 + 1) / 1000; /* 0.29 is a little less than that in binary. */
    return true;
}

#define RUNTIME_NAME(constant, name) #name,
static const char *const runtime_names[] = {SANDBOX_RUNTIMES(RUNTIME_NAME) NULL};

/* An id becomes part of a file's name. */
static bool read_id(struct reader *reader, const struct node *node, const char **id)
{
    struct slice text;
    if (!read_text(reader, node, &text))
        return false;
    bool plain = text.len <= SANDBOX_ID_BYTES && ascii_alnum(text.at[0]);
    for (size_t i = 0; i < text.len; i++)
        plain = plain && (ascii_alnum(text.at[i]) || slice_has_byte(SLICE("._-"), text.at[i]));
    *id = text.at;
    return plain || node_error(reader, node,
                               "an id is up to %d letters, digits, '.', '_' and '-', and starts "
                               "with a letter or a digit",
                               SANDBOX_ID_BYTES);
}

static bool read_value(struct reader *reader, enum key key, const struct node *node,
                       struct sandbox_spec *spec)
{
    struct sandbox_limits *limits = &spec->limits;
    unsigned choice = 0;
    bool ok = false;
    switch (key) {
    case KEY_WORKSPACE:
        return read_workspace(reader, node, spec);
    case KEY_HOME:
        return read_path(reader, node, &spec->home);
    case KEY_RO:
    case KEY_RW:
        return add_path(reader, node, key, &spec->paths);
    case KEY_HIDE:
        return add_path(reader, node, key, &spec->hidden);
    case KEY_DEVICE:
        return add_path(reader, node, key, &spec->devices);
    case KEY_PROGRAM:
        return add_path(reader, node, key, &spec->programs);
    case KEY_OUT:
        return read_path(reader, node, &spec->out);
    case KEY_ENV:
        return add_variables(reader, node, spec);
    case KEY_PUBLISH:
        return add_port(reader, node, spec);
    case KEY_MEMORY:
        return read_size_from(reader, node, MIB, &limits->memory_bytes);
    case KEY_CPUS:
        return read_cpus(reader, node, &limits->millicpus);
    case KEY_CPU_TIME:
        return read_duration(reader, node, &limits->cpu_time_ms);
    case KEY_PIDS:
        return read_number(reader, node, 1, MOST_PIDS, &limits->pids);
    case KEY_DISK:
        return read_size_from(reader, node, MIB, &limits->disk_bytes);
    case KEY_IO:
        return read_speed(reader, node, &limits->io_bytes);
    case KEY_BANDWIDTH:
        return read_speed(reader, node, &limits->bandwidth_bytes);
    case KEY_TIMEOUT:
        return read_duration(reader, node, &limits->timeout_ms);
    case KEY_IMAGE:
        return read_string(reader, node, &spec->image);
    case KEY_USER:
        return read_string(reader, node, &spec->user);
    case KEY_ID:
        return read_id(reader, node, &spec->id);
    case KEY_PTRACE:
        return read_bool(reader, node, &spec->ptrace);
    case KEY_NESTED:
        return read_bool(reader, node, &spec->nested);
    case KEY_NO_TOOLCHAINS:
        return read_bool(reader, node, &spec->no_toolchains);
    case KEY_TRACE:
        return read_bool(reader, node, &spec->trace);
    case KEY_ASK:
        return read_bool(reader, node, &spec->ask);
    case KEY_RM:
        return read_bool(reader, node, &spec->remove);
    case KEY_WRITABLE_GIT:
        return read_bool(reader, node, &spec->writable_git);
    case KEY_PROFILE:
        ok = read_choice(reader, node, NAMES("default", "strict"), &choice);
        spec->profile = choice;
        break;
    case KEY_RUNTIME:
        ok = read_choice(reader, node, runtime_names, &choice);
        spec->runtime = choice;
        break;
    case KEY_COUNT:
        INVARIANT(key < KEY_COUNT);
    }
    return ok;
}

static bool read_key(struct reader *reader, enum key key, const struct node *node,
                     struct sandbox_spec *spec)
{
    bool repeats = key == KEY_HIDE || key == KEY_DEVICE || key == KEY_PROGRAM || key == KEY_RO ||
                   key == KEY_RW || key == KEY_ENV || key == KEY_PUBLISH;
    if (key == KEY_PROGRAM && !node_list_count(node))
        return node_error(reader, node, "list the programs that may run, or remove 'program'");
    if (!repeats)
        return node->kind == NODE_EMPTY || read_value(reader, key, node, spec);
    for (size_t i = 0; i < node_list_count(node); i++) {
        const struct node *item = node_list_item(node, i);
        if (item && item->kind != NODE_EMPTY && !read_value(reader, key, item, spec))
            return false;
    }
    return true;
}

bool sandbox_spec_read(struct reader *reader, const struct node *node, struct sandbox_spec *spec)
{
    if (!read_map(reader, node, NULL))
        return false;
    bool seen[KEY_COUNT] = {0};
    for (size_t i = 0; node && node->kind == NODE_MAP && i < node->count; i++) {
        const struct node *name = node_key(node, i);
        enum key key = key_named(name->text);
        if (key == KEY_COUNT)
            return node_unknown(reader, name, "key", keys);
        if (seen[key])
            return node_error(reader, name, "'%s' is repeated; keep one", keys[key]);
        seen[key] = true;
        if (!read_key(reader, key, node_value(node, i), spec))
            return false;
    }
    return true;
}

bool sandbox_spec_has_flag(const char *name)
{
    return key_named(slice_of(name)) != KEY_COUNT;
}

bool sandbox_spec_add_flag(struct reader *reader, const char *name, const char *value,
                           struct sandbox_spec *spec)
{
    char origin[FLAG_BYTES];
    snprintf(origin, sizeof origin, "--%s", name);
    struct node node = {.kind = NODE_TEXT, .origin = origin, .text = slice_of(value)};
    return read_value(reader, key_named(slice_of(name)), &node, spec);
}
