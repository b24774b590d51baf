/* conda, mamba and micromamba share one configuration. A channel is a URL, or a name beneath
 * `channel_alias`, or "defaults", which stands for `default_channels`. */
#include "policy/node.h"
#include "policy/registry/client.h"

struct conda_search {
    struct registries *found;
    struct arena *arena;
    bool has_names, wants_defaults, has_defaults;
};

static bool add_url(struct conda_search *search, struct slice url, bool is_alias)
{
    /* What follows /t/ is a token, which must not become part of a rule. */
    size_t origin_len = registry_origin(url).len;
    url = slice_first(url, origin_len + slice_find(slice_after(url, origin_len), SLICE("/t/")));
    return registries_add(search->found, url, is_alias, search->arena);
}

static void add_channel(struct conda_search *search, struct slice channel)
{
    channel = slice_trim(channel);
    if (slice_equal(channel, SLICE("defaults")))
        search->wants_defaults = true;
    else if (!slice_equal(channel, SLICE("nodefaults")) && !add_url(search, channel, false))
        search->has_names = true;
}

static void add_all_urls(struct conda_search *search, const struct node *node)
{
    if (node && node->kind == NODE_TEXT)
        add_url(search, node->text, false);
    for (size_t i = 0; node && i < node->count; i++)
        add_all_urls(search, node->kind == NODE_MAP ? node_value(node, i) : node->items[i]);
}

static void read_condarc(struct conda_search *search, struct slice text, bool takes_defaults)
{
    AUTO_ARENA struct arena arena = {.sensitive = true};
    struct problem ignored;
    struct reader reader = {.arena = &arena, .problem = &ignored};
    const struct node *root;
    if (!text.len || !node_parse(&reader, "condarc", text, &root))
        return;
    const struct node *alias = node_get(root, "channel_alias"),
                      *channels = node_get(root, "channels");
    if (alias && !search->found->has_main)
        add_url(search, alias->text, true);
    for (size_t i = 0; i < node_list_count(channels); i++)
        add_channel(search, node_list_item(channels, i)->text);
    if (takes_defaults && !search->has_defaults && node_get(root, "default_channels")) {
        add_all_urls(search, node_get(root, "default_channels"));
        search->has_defaults = true;
    }
    add_all_urls(search, node_get(root, "custom_channels"));
    add_all_urls(search, node_get(root, "mirrored_channels"));
}

static void ask_for_defaults(struct conda_search *search, struct buf *room)
{
    struct slice answer = {0};
    for (const char *const *program = NAMES("micromamba", "mamba"); *program && !answer.len;
         program++)
        answer = client_ask(
            NAMES(*program, "config", "list", "--all", "channel_alias", "default_channels"), room);
    if (!answer.len)
        answer = client_ask(NAMES("conda", "config", "--show", "channel_alias", "default_channels"),
                            room);
    read_condarc(search, answer, search->wants_defaults);
}

void conda_registries(struct registries *found, struct arena *arena)
{
    const char *home = getenv("HOME");
    const char *const files[][2] = {
        {getenv("CONDARC"), ""},
        {getenv("MAMBARC"), ""},
        {getenv("CONDA_PREFIX"), "/.condarc"},
        {home, "/.mambarc"},
        {home, "/.condarc"},
        {home, "/.conda/.condarc"},
        {home, "/.config/conda/.condarc"},
        {getenv("MAMBA_ROOT_PREFIX"), "/.condarc"},
        {"/etc/conda", "/.condarc"},
        {"/etc/conda", "/condarc"},
    };
    struct conda_search search = {found, arena};
    AUTO_BUF struct buf room = {0};
    add_url(&search, slice_of(getenv("CONDA_CHANNEL_ALIAS")), true);
    for (struct slice rest = slice_of(getenv("CONDA_CHANNELS")); rest.len;)
        add_channel(&search, slice_take_item(&rest, ','));
    for (size_t i = 0; i < COUNT_OF(files); i++)
        read_condarc(&search, client_file(files[i][0], files[i][1], &room), true);
    bool names_nothing = !found->count && !search.has_names;
    search.wants_defaults |= names_nothing;
    if ((search.has_names && !found->has_main) || (search.wants_defaults && !search.has_defaults))
        ask_for_defaults(&search, &room);
}
