/* Both formats of sources.list(5), and the lists of apt-transport-mirror(1) that are files. */
#include "policy/node.h"
#include "policy/registry/client.h"

#include <dirent.h>

struct apt_search {
    struct registries *found;
    struct arena *arena;
};

static struct slice take_word(struct slice *rest)
{
    *rest = slice_trim(*rest);
    size_t len = 0;
    while (len < rest->len && (uint8_t)rest->at[len] > ' ')
        len++;
    struct slice word = slice_first(*rest, len);
    *rest = slice_after(*rest, GREATER(len, 1));
    return word;
}

static void add_uri(struct apt_search *search, struct slice uri)
{
    if (!slice_take_prefix(&uri, SLICE("mirror+file:"))) {
        registries_add(search->found, uri, false, search->arena);
        return;
    }
    AUTO_BUF struct buf room = {0};
    const char *path = arena_copy(search->arena, uri).at;
    for (struct slice rest = client_file(path, "", &room); rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        registries_add(search->found, take_word(&line), false, search->arena);
    }
}

static void read_one_line_style(struct apt_search *search, struct slice text)
{
    while (text.len) {
        struct slice line = slice_take_item(&text, '\n'), type = take_word(&line);
        if (!slice_equal(type, SLICE("deb")) && !slice_equal(type, SLICE("deb-src")))
            continue;
        if (slice_starts(slice_trim(line), SLICE("[")))
            slice_take_item(&line, ']');
        add_uri(search, take_word(&line));
    }
}

/* A field runs on over the lines that begin with white space. */
static struct slice take_field(struct slice *rest)
{
    struct slice start = *rest;
    bool blank = !slice_trim(slice_take_item(rest, '\n')).len;
    while (!blank && (slice_starts(*rest, SLICE(" ")) || slice_starts(*rest, SLICE("\t"))))
        slice_take_item(rest, '\n');
    return slice_trim(slice_first(start, start.len - rest->len));
}

static void read_stanzas(struct apt_search *search, struct slice text)
{
    while (text.len) {
        struct slice uris = {0};
        bool enabled = true;
        for (struct slice value; (value = take_field(&text)).len;) {
            struct slice name = slice_take_item(&value, ':');
            if (slice_equal_nocase(name, SLICE("URIs")))
                uris = value;
            else if (slice_equal_nocase(name, SLICE("Enabled")))
                enabled = !slice_equal_nocase(slice_trim(value), SLICE("no")) &&
                          !slice_equal_nocase(slice_trim(value), SLICE("false"));
        }
        while (enabled && uris.len)
            add_uri(search, take_word(&uris));
    }
}

/* Only an APT_CONFIG is likely to move these, so only then is apt asked. It prints V='PATH'. */
static const char *location(const char *option, const char *usual, struct arena *arena)
{
    if (!getenv("APT_CONFIG"))
        return usual;
    AUTO_BUF struct buf room = {0};
    struct slice answer = client_ask(NAMES("apt-config", "shell", "V", option), &room);
    slice_take_item(&answer, '\'');
    return arena_copy(arena, slice_take_item(&answer, '\'')).at;
}

void apt_registries(struct registries *found, struct arena *arena)
{
    struct apt_search search = {found, arena};
    AUTO_BUF struct buf room = {0};
    const char *list = location("Dir::Etc::sourcelist/f", "/etc/apt/sources.list", arena);
    const char *parts = location("Dir::Etc::sourceparts/d", "/etc/apt/sources.list.d/", arena);
    read_one_line_style(&search, client_file(list, "", &room));
    struct dirent **entries = NULL;
    int count = scandir(parts, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (slice_ends(slice_of(name), SLICE(".list")))
            read_one_line_style(&search, client_file(parts, name, &room));
        else if (slice_ends(slice_of(name), SLICE(".sources")))
            read_stanzas(&search, client_file(parts, name, &room));
        free(entries[i]);
    }
    free(entries);
}
