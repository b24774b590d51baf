#include "base/clock.h"
#include "base/encoding.h"
#include "cli/command.h"
#include "sandbox/control/registry.h"

enum { COLUMN_ID, COLUMN_STATE, COLUMN_AGE, COLUMN_PORTS, COLUMN_COMMAND, COLUMN_COUNT };
enum { COMMAND_SHOWN_BYTES = 60 };

struct row {
    struct buf cells[COLUMN_COUNT];
};

static void describe_age(struct buf *out, const char *created)
{
    static const struct {
        int64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    int64_t created_ms;
    if (!rfc3339_parse(slice_of(created), &created_ms))
        return;
    int64_t seconds = GREATER(clock_wall_ms() - created_ms, 0) / 1000;
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && seconds < units[unit].seconds)
        unit++;
    buf_printf(out, "%lld%c", (long long)(seconds / units[unit].seconds), units[unit].letter);
}

static void describe_command(struct buf *out, json_t *words)
{
    AUTO_BUF struct buf line = {0};
    for (size_t i = 0; i < json_array_size(words); i++) {
        buf_add_text(&line, i ? " " : "");
        buf_add_text(&line, json_string_value(json_array_get(words, i)));
    }
    size_t shown = 0;
    while (shown < LESSER(line.len, COMMAND_SHOWN_BYTES))
        shown += GREATER(utf8_char_length(slice_after(buf_slice(&line), shown)), 1);
    terminal_escape(out, slice_first(buf_slice(&line), shown));
    buf_add_text(out, shown < line.len ? "..." : "");
}

static long long number_in(json_t *object, const char *member)
{
    return json_integer_value(json_object_get(object, member));
}

static void describe(struct row *row, const char *name, const struct registry_entry *entry)
{
    json_t *ports = entry->alive ? json_object_get(entry->state, "ports") : NULL;
    buf_add_text(&row->cells[COLUMN_ID], name);
    buf_add_text(&row->cells[COLUMN_STATE], registry_state(entry));
    if (json_object_get(entry->state, "status"))
        buf_printf(&row->cells[COLUMN_STATE], " (%lld)", number_in(entry->state, "status"));
    if (registry_has_changes(entry) && !entry->alive)
        buf_add_text(&row->cells[COLUMN_STATE], ", changes kept");
    if (entry->alive && json_array_size(json_object_get(entry->state, "questions")))
        buf_add_text(&row->cells[COLUMN_STATE], ", awaits approval");
    describe_age(&row->cells[COLUMN_AGE], registry_text(entry, "created"));
    for (size_t i = 0; i < json_array_size(ports); i++)
        buf_printf(&row->cells[COLUMN_PORTS], "%s%lld:%lld", i ? "," : "",
                   number_in(json_array_get(ports, i), "host"),
                   number_in(json_array_get(ports, i), "inside"));
    describe_command(&row->cells[COLUMN_COMMAND], json_object_get(entry->state, "command"));
}

static bool is_shown(const struct arguments *arguments, const struct registry_entry *entry)
{
    return argument(arguments, "all") || (entry->alive && !json_object_get(entry->state, "status"));
}

static void print_table(const struct arguments *arguments, const struct registry_list *list)
{
    static const char *const titles[COLUMN_COUNT] = {"ID", "STATE", "AGE", "PORTS", "COMMAND"};
    AUTO_FREE struct row *rows = must_calloc(list->count + 1, sizeof *rows);
    size_t count = 1, widths[COLUMN_COUNT] = {0};
    for (size_t column = 0; column < COLUMN_COUNT; column++)
        buf_add_text(&rows[0].cells[column], titles[column]);
    for (size_t i = 0; i < list->count; i++)
        if (is_shown(arguments, &list->entries[i]))
            describe(&rows[count++], registry_short_name(list, &list->entries[i]),
                     &list->entries[i]);
    for (size_t i = 0; i < count; i++)
        for (size_t column = 0; column < COLUMN_COMMAND; column++)
            widths[column] = GREATER(widths[column], rows[i].cells[column].len + 2);
    for (size_t i = 0; i < count; i++) {
        for (size_t column = 0; column < COLUMN_COUNT; column++) {
            printf("%-*s", (int)widths[column], buf_text(&rows[i].cells[column]));
            buf_free(&rows[i].cells[column]);
        }
        putchar('\n');
    }
}

static void print_json(const struct arguments *arguments, const struct registry_list *list)
{
    json_t *all = must_have(json_array());
    for (size_t i = 0; i < list->count; i++) {
        const struct registry_entry *entry = &list->entries[i];
        if (!is_shown(arguments, entry))
            continue;
        json_t *one = must_have(json_copy(entry->state));
        json_object_set_new(one, "name", json_string(registry_short_name(list, entry)));
        json_object_set_new(one, "state", json_string(registry_state(entry)));
        json_object_set_new(one, "has_changes", json_boolean(registry_has_changes(entry)));
        json_array_append_new(all, one);
    }
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(all);
}

static int run(const struct arguments *arguments)
{
    if (arguments->word_count)
        return usage_error(arguments->command, "it takes no words, only options");
    struct problem problem;
    CLEANUP(registry_list_free) struct registry_list list;
    if (!registry_list(&list, &problem)) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    (argument(arguments, "json") ? print_json : print_table)(arguments, &list);
    return EXIT_SUCCESS;
}

const struct command command_ps = {
    .name = "ps",
    .summary = "List your sandboxes",
    .usage = "[--all] [--json]",
    .details =
        "A sandbox is starting, running, paused, exited, or lost if its supervisor was killed.\n"
        "Where several have had one id, the older ones show as ID@TAG, which commands take.\n"
        "\n"
        "Examples:\n"
        "  yett ps\n"
        "  yett ps --all --json\n",
    .flags = (const struct flag[]){{"all", NULL, "Those that have ended too", 'a'},
                                   {"json", NULL, "As one JSON array"},
                                   {0}},
    .run = run,
};
