/* Reads the specification files of the Container Device Interface, in YAML or JSON. */
#include "base/file.h"
#include "policy/node.h"
#include "sandbox/device.h"

#include <dirent.h>

#define DEFAULT_DIRECTORIES "/etc/cdi:/var/run/cdi"
enum { SPEC_BYTES = 4 * MIB };

struct search {
    struct reader reader;
    struct slice kind, name;
    const struct node *spec, *device; /* The last that was found. */
    struct buf others;                /* The names of the kind's other devices. */
    struct problem unreadable;        /* The first file that could not be read. */
};

static const char *text_of(const struct node *map, const char *key)
{
    const struct node *value = node_get(map, key);
    return value && value->kind == NODE_TEXT ? value->text.at : "";
}

static const char *item_of(const struct node *list, size_t index)
{
    const struct node *item = node_list_item(list, index);
    return item->kind == NODE_TEXT ? item->text.at : "";
}

static void search_file(struct search *search, const char *path)
{
    AUTO_BUF struct buf text = {0};
    const struct node *spec;
    const char *origin = must_have((void *)arena_printf(search->reader.arena, "%s", path).at);
    if (!file_read(path, SPEC_BYTES, &text, search->reader.problem) ||
        !node_parse(&search->reader, origin, buf_slice(&text), &spec)) {
        if (!search->unreadable.text[0])
            search->unreadable = *search->reader.problem;
        return;
    }
    const struct node *all = slice_equal(slice_of(text_of(spec, "kind")), search->kind)
                                 ? node_get(spec, "devices")
                                 : NULL;
    for (size_t i = 0; i < node_list_count(all); i++) {
        const char *name = text_of(node_list_item(all, i), "name");
        buf_printf(&search->others, "%s%s", search->others.len ? ", " : "", name);
        if (slice_equal(slice_of(name), search->name)) {
            search->spec = spec;
            search->device = node_list_item(all, i);
        }
    }
}

static int is_spec(const struct dirent *entry)
{
    struct slice name = slice_of(entry->d_name);
    return slice_ends(name, SLICE(".yaml")) || slice_ends(name, SLICE(".json"));
}

static void search_directory(struct search *search, struct slice directory)
{
    AUTO_FREE char *path = must_have(slice_duplicate(directory));
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_spec, alphasort);
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *file = path_join(path, entries[i]->d_name);
        search_file(search, file);
        free(entries[i]);
    }
    free(entries);
}

static bool has_word(const struct node *words, const char *word)
{
    for (size_t i = 0; i < node_list_count(words); i++)
        if (strcmp(item_of(words, i), word) == 0)
            return true;
    return false;
}

static bool add_link(struct devices *devices, const char *setting, struct problem *problem)
{
    const char *between = strstr(setting, "::");
    if (!between)
        return problem_set(problem, "the link \"%s\" is not TARGET::LINK", setting);
    AUTO_FREE char *text = must_have(strndup(setting, (size_t)(between - setting)));
    return devices_add(devices, DEVICE_LINK, text, between + 2, problem);
}

/* A hook is a program that a container engine would run as root. None is run: yett does the work of
 * the two that NVIDIA's files need, and names any other. */
static bool add_hook(struct devices *devices, const struct node *hook, struct problem *problem)
{
    const struct node *words = node_get(hook, "args");
    bool links = has_word(words, "create-symlinks"), libraries = has_word(words, "update-ldcache");
    if (!links && !libraries)
        say("the device's hook %s %s is not run", text_of(hook, "path"),
            node_list_count(words) > 1 ? item_of(words, 1) : "");
    for (size_t i = 0; i + 1 < node_list_count(words); i++) {
        const char *flag = item_of(words, i), *value = item_of(words, i + 1);
        if (links && strcmp(flag, "--link") == 0 && !add_link(devices, value, problem))
            return false;
        if (libraries && strcmp(flag, "--folder") == 0)
            buf_printf(&devices->library_path, "%s%s", devices->library_path.len ? ":" : "", value);
    }
    return true;
}

static bool add_edits(struct devices *devices, const struct node *edits, struct problem *problem)
{
    const struct node *list = node_get(edits, "env");
    for (size_t i = 0; i < node_list_count(list); i++) {
        if (!strchr(item_of(list, i), '='))
            return problem_set(problem, "the variable \"%s\" is not NAME=VALUE", item_of(list, i));
        buf_printf(&devices->environment, "%s%c", item_of(list, i), '\0');
    }
    list = node_get(edits, "deviceNodes");
    for (size_t i = 0; i < node_list_count(list); i++) {
        const char *path = text_of(node_list_item(list, i), "path");
        const char *host = text_of(node_list_item(list, i), "hostPath");
        if (!devices_add(devices, DEVICE_NODE, *host ? host : path, path, problem))
            return false;
    }
    list = node_get(edits, "mounts");
    for (size_t i = 0; i < node_list_count(list); i++) {
        const struct node *mount = node_list_item(list, i);
        if (!devices_add(devices, DEVICE_FILE, text_of(mount, "hostPath"),
                         text_of(mount, "containerPath"), problem))
            return false;
    }
    list = node_get(edits, "hooks");
    for (size_t i = 0; i < node_list_count(list); i++)
        if (!add_hook(devices, node_list_item(list, i), problem))
            return false;
    return true;
}

static bool explain_absence(struct search *search, const char *directories, struct problem *problem)
{
    if (search->others.len)
        return problem_set(problem, "there is no such device; of that kind there are: %s",
                           buf_text(&search->others));
    if (search->unreadable.text[0])
        return problem_set(problem, "no CDI file that can be read has it: %s",
                           search->unreadable.text);
    return problem_set(problem,
                       "no CDI file in %s has that kind; for NVIDIA's, run `sudo nvidia-ctk cdi "
                       "generate --output=/etc/cdi/nvidia.yaml`",
                       directories);
}

bool devices_add_cdi(struct devices *devices, const char *name, struct problem *problem)
{
    AUTO_ARENA struct arena arena = {0};
    struct search search = {{&arena, problem, "/"}, .name = slice_of(name)};
    search.kind = slice_take_item(&search.name, '=');
    const char *directories = getenv("CDI_SPEC_DIRS");
    directories = directories ? directories : DEFAULT_DIRECTORIES;
    for (struct slice rest = slice_of(directories); rest.len;)
        search_directory(&search, slice_take_item(&rest, ':'));
    bool added = search.device
                     ? add_edits(devices, node_get(search.spec, "containerEdits"), problem) &&
                           add_edits(devices, node_get(search.device, "containerEdits"), problem)
                     : explain_absence(&search, directories, problem);
    buf_free(&search.others);
    reader_release(&search.reader);
    return added;
}
