/* npm's own order, without the project's file: the environment, the user's file, the global one,
 * the one built in, and the default (npmrc(5)). */
#include "policy/node.h"
#include "policy/registry/client.h"

struct npm_search {
    struct registries *found;
    struct arena *arena;
    struct buf room;
    bool must_ask; /* A registry is set, in a way that only npm can work out. */
};

static const char *setting(const char *lower, const char *upper)
{
    const char *value = getenv(lower);
    return value ? value : getenv(upper);
}

static struct slice unquote(struct slice value)
{
    value = slice_trim(value);
    if (slice_take_prefix(&value, SLICE("\"")))
        return slice_take_item(&value, '"');
    if (slice_take_prefix(&value, SLICE("'")))
        return slice_take_item(&value, '\'');
    return slice_first(value, LESSER(slice_find_byte(value, ';'), slice_find_byte(value, '#')));
}

static void set_main(struct npm_search *search, struct slice url)
{
    if (url.len && !search->found->has_main && !search->must_ask)
        search->must_ask = !registries_add(search->found, url, true, search->arena);
}

static void read_npmrc(struct npm_search *search, const char *directory, const char *name)
{
    struct slice last = {0};
    for (struct slice rest = client_file(directory, name, &search->room); rest.len;) {
        struct slice value = slice_take_item(&rest, '\n');
        struct slice key = slice_trim(slice_take_item(&value, '='));
        if (slice_equal(key, SLICE("registry")))
            last = unquote(value);
        else if (slice_starts(key, SLICE("@")) && slice_ends(key, SLICE(":registry")))
            registries_add(search->found, unquote(value), false, search->arena);
    }
    set_main(search, last);
}

/* Reading the default from npm's source spares each launch the start-up of Node. */
static void read_default(struct npm_search *search, const char *package, const char *name)
{
    struct slice text = client_file(package, name, &search->room);
    text = slice_after(text, slice_find(text, SLICE("('registry', {")));
    text = slice_after(text, slice_find(text, SLICE("default:")));
    if (slice_take_prefix(&text, SLICE("default:")))
        set_main(search, unquote(text));
}

/* The directory above that of the program's real file, or NULL. */
static char *installed_under(const char *program)
{
    AUTO_FREE char *link = client_find(program);
    char *path = link ? realpath(link, NULL) : NULL;
    for (int i = 0; path && i < 2; i++) {
        char *slash = strrchr(path, '/');
        if (slash)
            *slash = '\0';
    }
    return path;
}

void npm_registries(struct registries *found, struct arena *arena)
{
    struct npm_search search = {found, arena};
    AUTO_FREE char *package = installed_under("npm");
    AUTO_FREE char *node = installed_under("node");
    const char *user = setting("npm_config_userconfig", "NPM_CONFIG_USERCONFIG");
    const char *global = setting("npm_config_globalconfig", "NPM_CONFIG_GLOBALCONFIG");
    const char *prefix = setting("npm_config_prefix", "NPM_CONFIG_PREFIX");
    set_main(&search, slice_of(setting("npm_config_registry", "NPM_CONFIG_REGISTRY")));
    read_npmrc(&search, user ? user : getenv("HOME"), user ? "" : "/.npmrc");
    if (global) {
        read_npmrc(&search, global, "");
    } else {
        read_npmrc(&search, prefix ? prefix : node, "/etc/npmrc");
        read_npmrc(&search, "/etc/npmrc", ""); /* Where Debian's npm keeps it. */
    }
    read_npmrc(&search, package, "/npmrc");
    if (!found->has_main)
        read_default(&search, package,
                     "/node_modules/@npmcli/config/lib/definitions/definitions.js");
    if (!found->has_main)
        read_default(&search, package, "/lib/utils/config/definitions.js");
    if (!found->has_main)
        registries_add(found, client_ask(NAMES("npm", "config", "get", "registry"), &search.room),
                       true, arena);
    buf_free(&search.room);
}
