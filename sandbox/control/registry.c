#include "sandbox/control/registry.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/file.h"
#include "base/json.h"
#include "base/remove_tree.h"
#include "base/user_directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define STATE_FILE "state"
enum { READ_ATTEMPTS = 100, READ_PAUSE_US = 2000 };
enum { PRUNE_ONE_IN = 32, COMPACT_AFTER_BYTES = 64 * KIB, MOST_TAGS_TRIED = 1000 };

static char *registry_directory(struct problem *problem)
{
    AUTO_FREE char *data = user_data_directory(problem);
    return data ? path_join(data, "sandboxes") : NULL;
}

static void set_path(struct registry_entry *entry, const char *directory, const char *name)
{
    free(entry->path);
    entry->path = path_join(directory, name);
    entry->name = strrchr(entry->path, '/') + 1;
}

static struct slice id_in(const char *name)
{
    struct slice rest = slice_of(name);
    return slice_take_item(&rest, '@');
}

json_t *registry_string(struct slice bytes)
{
    AUTO_BUF struct buf text = {0};
    json_quote(&text, bytes);
    return json_loads(buf_text(&text), JSON_DECODE_ANY, NULL);
}

/* The newline comes first, so that a line that a full disk has cut spoils no later one. */
static bool append(struct registry_entry *entry, const json_t *members)
{
    AUTO_FREE char *text = must_have(json_dumps(members, JSON_COMPACT));
    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "\n%s", text);
    entry->appended_bytes += line.len;
    return !line.failed && fd_write_all(entry->file, buf_slice(&line));
}

static bool make_folder(struct registry_entry *entry, const char *directory, const char *id)
{
    int64_t now = clock_wall_ms();
    for (int64_t tag = now; tag < now + MOST_TAGS_TRIED; tag++) {
        char name[NAME_MAX];
        snprintf(name, sizeof name, "%s@%011" PRIx64, id, (uint64_t)tag);
        set_path(entry, directory, name);
        if (mkdir(entry->path, 0700) == 0)
            return true;
        if (errno != EEXIST)
            break;
    }
    return false;
}

bool registry_create(struct registry_entry *entry, const char *id, json_t *members,
                     struct problem *problem)
{
    *entry = (struct registry_entry){
        .state = must_have(json_pack("{si ss si ss}", "version", REGISTRY_VERSION, "id", id, "pid",
                                     getpid(), "state", "starting"))};
    json_object_update_new(entry->state, must_have(members));
    AUTO_FREE char *directory = registry_directory(problem);
    if (directory && directory_make(directory, 0700, problem)) {
        if (make_folder(entry, directory, id)) {
            AUTO_FREE char *path = path_join(entry->path, STATE_FILE);
            entry->file = open(path, O_RDWR | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
            entry->locked = entry->alive = entry->file >= 0;
            if (entry->locked && flock(entry->file, LOCK_EX) == 0 && append(entry, entry->state))
                return true;
        }
        problem_errno(problem, "cannot write in %s", directory);
        UNUSED bool removed = entry->locked && remove_tree(AT_FDCWD, entry->path);
    }
    registry_entry_free(entry);
    return false;
}

void registry_update(struct registry_entry *entry, json_t *members)
{
    if (entry->locked && members) {
        json_object_update(entry->state, members);
        bool compact =
            entry->appended_bytes > COMPACT_AFTER_BYTES && ftruncate(entry->file, 0) == 0;
        if (compact)
            entry->appended_bytes = 0;
        append(entry, compact ? entry->state : members);
    }
    json_decref(members);
}

static bool read_state(struct registry_entry *entry, int lock)
{
    AUTO_FREE char *path = path_join(entry->path, STATE_FILE);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return false;
    /* The lock is tested first: a supervisor writes its last line before it releases that. */
    entry->alive = flock(file, lock) != 0;
    AUTO_BUF struct buf text = {0};
    /* A live one is empty for a moment while it is compacted. */
    for (int attempt = 0; !text.len && attempt < (entry->alive ? READ_ATTEMPTS : 1); attempt++) {
        if (attempt)
            usleep(READ_PAUSE_US);
        if (!fd_read_all(file, REGISTRY_STATE_BYTES, &text))
            return false;
    }
    if (!entry->state)
        entry->state = must_have(json_object());
    for (struct slice rest = buf_slice(&text); rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        json_t *members = line.len ? json_loadb(line.at, line.len, 0, NULL) : NULL;
        if (members)
            json_object_update_new(entry->state, members);
    }
    return json_integer_value(json_object_get(entry->state, "version")) == REGISTRY_VERSION;
}

bool registry_refresh(struct registry_entry *entry)
{
    return read_state(entry, LOCK_SH | LOCK_NB);
}

void registry_await_end(struct registry_entry *entry)
{
    read_state(entry, LOCK_SH);
    entry->alive = false;
}

static int is_entry(const struct dirent *entry)
{
    return strchr(entry->d_name, '@') != NULL;
}

static int by_age(const struct dirent **a, const struct dirent **b)
{
    return strcmp(strchr((*a)->d_name, '@'), strchr((*b)->d_name, '@'));
}

/* Reads the states of only those whose names start with `prefix`. */
static bool list_matching(struct registry_list *list, const char *prefix, struct problem *problem)
{
    *list = (struct registry_list){0};
    AUTO_FREE char *directory = registry_directory(problem);
    if (!directory)
        return false;
    struct dirent **names = NULL;
    int count = scandir(directory, &names, is_entry, by_age);
    if (count < 0)
        return errno == ENOENT || problem_errno(problem, "cannot read %s", directory);
    list->entries = must_calloc((size_t)count + 1, sizeof *list->entries);
    for (int i = 0; i < count; i++) {
        struct registry_entry *entry = &list->entries[list->count];
        if (slice_starts(slice_of(names[i]->d_name), slice_of(prefix))) {
            set_path(entry, directory, names[i]->d_name);
            if (registry_refresh(entry))
                list->count++;
            else
                registry_entry_free(entry);
        }
        free(names[i]);
    }
    free(names);
    return true;
}

bool registry_list(struct registry_list *list, struct problem *problem)
{
    return list_matching(list, "", problem);
}

/* NULL if none has the id, or if several that are alive do. */
static struct registry_entry *choose_by_id(const struct registry_list *list, struct slice id)
{
    struct registry_entry *chosen = NULL;
    for (size_t i = 0; i < list->count; i++) {
        struct registry_entry *entry = &list->entries[i];
        if (!slice_equal(id_in(entry->name), id))
            continue;
        if (chosen && chosen->alive && entry->alive)
            return NULL;
        if (!chosen || !chosen->alive)
            chosen = entry;
    }
    return chosen;
}

/* `list` has the names that start with `wanted`. */
static struct registry_entry *choose(const struct registry_list *list, const char *wanted)
{
    bool one_id = true;
    for (size_t i = 0; i < list->count; i++) {
        struct slice id = id_in(list->entries[i].name);
        if (slice_equal(id, slice_of(wanted)))
            return choose_by_id(list, id);
        one_id = one_id && slice_equal(id, id_in(list->entries[0].name));
    }
    if (strchr(wanted, '@'))
        return list->count == 1 ? list->entries : NULL;
    return one_id ? choose_by_id(list, id_in(list->entries[0].name)) : NULL;
}

bool registry_find(struct registry_entry *entry, const char *wanted, struct problem *problem)
{
    *entry = (struct registry_entry){0};
    CLEANUP(registry_list_free) struct registry_list list;
    if (!list_matching(&list, wanted, problem))
        return false;
    if (!list.count || !wanted[0])
        return problem_set(problem, "there is no sandbox \"%s\"; `yett ps --all` lists them",
                           wanted);
    struct registry_entry *chosen = choose(&list, wanted);
    if (!chosen)
        return problem_set(problem,
                           "\"%s\" could be any of %zu sandboxes; name one as `yett ps --all` does",
                           wanted, list.count);
    *entry = *chosen;
    *chosen = (struct registry_entry){0};
    return true;
}

const char *registry_short_name(const struct registry_list *list,
                                const struct registry_entry *entry)
{
    return choose_by_id(list, id_in(entry->name)) == entry ? registry_text(entry, "id")
                                                           : entry->name;
}

const char *registry_text(const struct registry_entry *entry, const char *member)
{
    return json_text(entry->state, member);
}

bool registry_has_changes(const struct registry_entry *entry)
{
    AUTO_FREE char *changes = path_join(entry->path, REGISTRY_CHANGES);
    return access(changes, F_OK) == 0 || errno != ENOENT;
}

const char *registry_state(const struct registry_entry *entry)
{
    const char *state = registry_text(entry, "state");
    return entry->alive || strcmp(state, "exited") == 0 ? state : "lost";
}

bool registry_remove(struct registry_entry *entry, struct problem *problem)
{
    const char *id = registry_text(entry, "id");
    if (entry->alive && !entry->locked)
        return problem_set(problem, "%s is still running; end it first, with `yett stop %s`", id,
                           id);
    unlink(registry_text(entry, "socket"));
    /* The changes go first, so that what cannot be removed is still listed. */
    AUTO_FREE char *changes = path_join(entry->path, REGISTRY_CHANGES);
    return (remove_tree(AT_FDCWD, changes) && remove_tree(AT_FDCWD, entry->path)) ||
           problem_errno(problem, "cannot remove %s", entry->path);
}

void registry_prune_sometimes(void)
{
    uint8_t chance;
    random_fill(&chance, sizeof chance);
    struct problem ignored;
    CLEANUP(registry_list_free) struct registry_list list = {0};
    if (chance % PRUNE_ONE_IN || !registry_list(&list, &ignored))
        return;
    size_t ended = 0;
    for (size_t i = list.count; i-- > 0;) {
        struct registry_entry *entry = &list.entries[i];
        UNUSED bool removed = !entry->alive && !registry_has_changes(entry) &&
                              ++ended > REGISTRY_ENDED_KEPT && registry_remove(entry, &ignored);
    }
}

void registry_entry_free(struct registry_entry *entry)
{
    if (entry->locked)
        close(entry->file);
    free(entry->path);
    json_decref(entry->state);
    *entry = (struct registry_entry){0};
}

void registry_list_free(struct registry_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        registry_entry_free(&list->entries[i]);
    free(list->entries);
    *list = (struct registry_list){0};
}
