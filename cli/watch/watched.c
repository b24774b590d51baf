#include "cli/watch/watched.h"

#include "audit/read/reader.h"
#include "base/clock.h"

#include <sys/resource.h>

/* Under `yett serve`, many sandboxes share one, with others that are not this user's. */
struct watched_file {
    struct link link;
    struct watched *watched;
    char *path;
    struct audit_tail *tail;
    struct table by_id;
    bool behind;
};

static void see_if_watched(void *owner, const struct audit_event *event)
{
    struct watched_file *file = owner;
    struct table_entry *found = table_find(&file->by_id, event->sandbox);
    struct watched_sandbox *sandbox =
        found ? CONTAINER_OF(found, struct watched_sandbox, by_id) : NULL;
    if (!sandbox || event->time_ms < sandbox->created_ms)
        return;
    double sums[SUM_COUNT];
    event_sums(event, sums);
    for (size_t sum = 0; sum < SUM_COUNT; sum++) {
        sandbox->totals[sum] += sums[sum];
        file->watched->totals[sum] += sums[sum];
    }
    file->watched->see(file->watched->owner, event);
}

static struct watched_file *file_at(struct watched *watched, const char *path,
                                    struct problem *problem)
{
    LIST_EACH (link, &watched->files) {
        struct watched_file *file = CONTAINER_OF(link, struct watched_file, link);
        if (strcmp(file->path, path) == 0)
            return file;
    }
    struct watched_file *file = must_calloc(1, sizeof *file);
    *file = (struct watched_file){.watched = watched, .path = must_have(strdup(path))};
    file->tail = audit_tail_open(file->path, see_if_watched, file, problem);
    if (!file->tail) {
        free(file->path);
        free(file);
        return NULL;
    }
    list_append(&watched->files, &file->link);
    return file;
}

static void stop_reading(struct watched_sandbox *sandbox)
{
    struct watched_file *file = sandbox->file;
    if (!file)
        return;
    sandbox->file = NULL;
    table_remove(&file->by_id, &sandbox->by_id);
    if (file->by_id.count)
        return;
    list_remove(&file->link);
    audit_tail_close(file->tail);
    table_free(&file->by_id);
    free(file->path);
    free(file);
}

static uint64_t number_in(const json_t *object, const char *member)
{
    return (uint64_t)json_integer_value(json_object_get(object, member));
}

static void start_reading(struct watched *watched, struct watched_sandbox *sandbox)
{
    const json_t *record = json_object_get(sandbox->entry.state, "record");
    if (!record || sandbox->located)
        return;
    sandbox->located = true;
    const char *path = json_string_value(json_object_get(record, "path"));
    struct problem problem;
    problem_set(&problem, "its gateway's record is not a plain file on this machine");
    struct watched_file *file = path ? file_at(watched, path, &problem) : NULL;
    if (!file) {
        problem_prefix(&problem, "no events are shown");
        sandbox->note = must_have(strdup(problem.text));
        return;
    }
    audit_tail_start_by(file->tail, number_in(record, "inode"), number_in(record, "offset"));
    /* The name is ID@TAG. An earlier sandbox with this id has ended, and gives the id up. */
    struct slice name = sandbox->by_name.key, id = slice_take_item(&name, '@');
    struct table_entry *earlier = table_find(&file->by_id, id);
    if (earlier) {
        struct watched_sandbox *other = CONTAINER_OF(earlier, struct watched_sandbox, by_id);
        table_remove(&file->by_id, earlier);
        other->file = NULL;
        sandbox->created_ms = LESSER(sandbox->created_ms, other->created_ms);
    }
    if (!table_add(&file->by_id, &sandbox->by_id, id))
        must_have(NULL);
    sandbox->file = file;
}

static int64_t created_ms(const struct registry_entry *entry)
{
    int64_t ms;
    return rfc3339_parse(slice_of(registry_text(entry, "created")), &ms) ? ms : 0;
}

/* Takes the entry, and leaves it empty. */
static void add_sandbox(struct watched *watched, struct registry_entry *entry)
{
    struct watched_sandbox *sandbox = must_calloc(1, sizeof *sandbox);
    *sandbox = (struct watched_sandbox){
        .entry = *entry, .created_ms = created_ms(entry), .alive_ms = clock_ms()};
    *entry = (struct registry_entry){0};
    if (!table_add(&watched->by_name, &sandbox->by_name, slice_of(sandbox->entry.name)))
        must_have(NULL);
    list_append(&watched->sandboxes, &sandbox->link);
}

static void remove_sandbox(struct watched *watched, struct watched_sandbox *sandbox)
{
    stop_reading(sandbox);
    table_remove(&watched->by_name, &sandbox->by_name);
    list_remove(&sandbox->link);
    registry_entry_free(&sandbox->entry);
    free(sandbox->note);
    free(sandbox);
}

struct watched_sandbox *watched_find(const struct watched *watched, struct slice name)
{
    struct table_entry *found = table_find(&watched->by_name, name);
    return found ? CONTAINER_OF(found, struct watched_sandbox, by_name) : NULL;
}

static bool add_new_sandboxes(struct watched *watched, struct problem *problem)
{
    CLEANUP(registry_list_free) struct registry_list list;
    if (!registry_list(&list, problem))
        return false;
    for (size_t i = 0; i < list.count; i++) {
        struct registry_entry *entry = &list.entries[i];
        if (!watched_find(watched, slice_of(entry->name)) &&
            (entry->alive || created_ms(entry) >= watched->started_ms))
            add_sandbox(watched, entry);
    }
    return true;
}

static void forget_old_sandboxes(struct watched *watched)
{
    size_t ended = 0;
    LIST_EACH (link, &watched->sandboxes) {
        struct watched_sandbox *sandbox = CONTAINER_OF(link, struct watched_sandbox, link);
        if (!sandbox->entry.alive && sandbox->file && !sandbox->file->behind &&
            clock_ms() - sandbox->alive_ms > WATCH_LAST_EVENTS_MS)
            stop_reading(sandbox);
        ended += !sandbox->entry.alive && !sandbox->file;
    }
    LIST_EACH (link, &watched->sandboxes) {
        struct watched_sandbox *sandbox = CONTAINER_OF(link, struct watched_sandbox, link);
        if (ended <= WATCH_ENDED_KEPT || sandbox->entry.alive || sandbox->file)
            continue;
        /* Otherwise it would be found again, as one that started after the watch did. */
        watched->started_ms = GREATER(watched->started_ms, sandbox->created_ms + 1);
        remove_sandbox(watched, sandbox);
        ended--;
    }
}

/* A supervisor lists its record before it writes an event. So files are read first and the registry
 * second, and no event in a shared file is taken for that of an unwatched sandbox. */
bool watched_poll(struct watched *watched)
{
    bool behind = false;
    LIST_EACH (link, &watched->files) {
        struct watched_file *file = CONTAINER_OF(link, struct watched_file, link);
        file->behind = audit_tail_fetch(file->tail);
        behind |= file->behind;
    }
    struct problem
        ignored; /* watched_open has read the registry once, and the next poll retries. */
    UNUSED bool listed = watched->only_one || add_new_sandboxes(watched, &ignored);
    LIST_EACH (link, &watched->sandboxes) {
        struct watched_sandbox *sandbox = CONTAINER_OF(link, struct watched_sandbox, link);
        if (sandbox->entry.alive) {
            sandbox->alive_ms = clock_ms();
            sandbox->entry.alive = registry_refresh(&sandbox->entry) && sandbox->entry.alive;
        }
        bool had_file = sandbox->file;
        start_reading(watched, sandbox);
        if (sandbox->file && !had_file)
            behind = sandbox->file->behind = true;
    }
    LIST_EACH (link, &watched->files)
        audit_tail_deliver(CONTAINER_OF(link, struct watched_file, link)->tail);
    forget_old_sandboxes(watched);
    return behind;
}

bool watched_open(struct watched *watched, const char *wanted, struct problem *problem)
{
    *watched = (struct watched){.only_one = wanted, .started_ms = clock_wall_ms()};
    struct rlimit files; /* Each running sandbox's record takes a descriptor. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (!wanted)
        return add_new_sandboxes(watched, problem);
    struct registry_entry entry;
    if (!registry_find(&entry, wanted, problem))
        return false;
    add_sandbox(watched, &entry);
    return true;
}

void watched_close(struct watched *watched)
{
    LIST_EACH (link, &watched->sandboxes)
        remove_sandbox(watched, CONTAINER_OF(link, struct watched_sandbox, link));
    table_free(&watched->by_name);
}
