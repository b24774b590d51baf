#include "cli/watch/screen.h"

#include "audit/read/view.h"
#include "base/encoding.h"

#define RESET "\x1b[0m"
#define REVERSED "\x1b[7m"
#define BOLD_YELLOW "\x1b[1;33m"

enum { ID_COLUMN = 14, LEAST_WIDTH = 30, TOP_LINES = 2 };

/* Lines that each end in a newline, and hold no control character but for changes of colour. */
struct lines {
    struct buf text;
    size_t count;
};

static void end_line(struct lines *lines)
{
    buf_add_byte(&lines->text, '\n');
    lines->count++;
}

static void lines_free(struct lines *lines)
{
    buf_free(&lines->text);
}

static void paint(const struct screen *screen, struct lines *lines, const char *colour)
{
    buf_add_text(&lines->text, screen->colour ? colour : "");
}

static bool is_notable(const struct audit_event *event)
{
    if (event->type == EVENT_SYSCALL)
        return event->denied || slice_starts(event_text(event, "name"), SLICE("exec"));
    return event->type != EVENT_RESOURCE && (event->type != EVENT_DNS || event->denied);
}

static void add_id(struct buf *out, struct slice id)
{
    size_t end = out->len + ID_COLUMN;
    view_ascii(out, id);
    do
        buf_add_byte(out, ' ');
    while (out->len < end && !out->failed);
}

void screen_add_event(void *owner, const struct audit_event *event)
{
    struct screen *screen = owner;
    if (!is_notable(event))
        return;
    struct buf *line = &screen->events[screen->event_count++ % SCREEN_EVENTS];
    buf_truncate(line, 0);
    if (!screen->watched->only_one)
        add_id(line, event->sandbox);
    view_event(line, event, (struct view_style){screen->colour, .one_run = true});
}

static void add_totals(struct buf *out, const double *totals)
{
    buf_printf(out, "%.0f allowed  %.0f refused  ", totals[SUM_ALLOWED], totals[SUM_REFUSED]);
    view_size(out, totals[SUM_BYTES_UP]);
    buf_add_text(out, " up  ");
    view_size(out, totals[SUM_BYTES_DOWN]);
    buf_printf(out, " down  %.0f tokens in  %.0f out  ", totals[SUM_INPUT_TOKENS],
               totals[SUM_OUTPUT_TOKENS]);
    view_dollars(out, totals[SUM_USD]);
}

static void add_sandbox(struct lines *lines, const struct watched_sandbox *sandbox)
{
    struct buf *out = &lines->text;
    const json_t *status = json_object_get(sandbox->entry.state, "status");
    const json_t *command = json_object_get(sandbox->entry.state, "command");
    add_id(out, slice_of(registry_text(&sandbox->entry, "id")));
    view_ascii(out, slice_of(registry_state(&sandbox->entry)));
    if (status)
        buf_printf(out, " (%lld)", (long long)json_integer_value(status));
    if (sandbox->note) {
        buf_add_text(out, "  ");
        view_text(out, slice_of(sandbox->note));
    } else {
        buf_printf(out, "  %.0f allowed  %.0f refused ", sandbox->totals[SUM_ALLOWED],
                   sandbox->totals[SUM_REFUSED]);
        for (size_t i = 0; i < json_array_size(command); i++) {
            buf_add_byte(out, ' ');
            view_text(out, json_slice(json_array_get(command, i)));
        }
    }
    end_line(lines);
}

/* Those that are running come first. */
static void add_sandboxes(const struct screen *screen, struct lines *lines, size_t room)
{
    size_t total = screen->watched->by_name.count, shown = 0;
    size_t most = total <= room || !room ? room : room - 1;
    for (int alive = 1; alive >= 0; alive--) {
        LIST_EACH (link, &screen->watched->sandboxes) {
            const struct watched_sandbox *sandbox =
                CONTAINER_OF(link, struct watched_sandbox, link);
            if (sandbox->entry.alive == alive && shown < most) {
                add_sandbox(lines, sandbox);
                shown++;
            }
        }
    }
    if (room && (shown < total || !total)) {
        if (total)
            buf_printf(&lines->text, "and %zu more", total - shown);
        else
            buf_add_text(&lines->text, "No sandbox is running. One that starts will show here.");
        end_line(lines);
    }
}

/* In ASCII, so that a byte is a column. What does not fit in `most` lines is counted. */
static void add_wrapped(const struct screen *screen, struct lines *lines, const char *label,
                        const char *text, size_t most)
{
    AUTO_BUF struct buf ascii = {0};
    buf_add_text(&ascii, label);
    for (struct slice rest = slice_of(text); rest.len; rest = slice_after(rest, VIEW_VALUE_BYTES))
        view_ascii(&ascii, slice_first(rest, VIEW_VALUE_BYTES));
    struct slice rest = buf_slice(&ascii);
    for (size_t width = screen->width - 2; rest.len && most--; rest = slice_after(rest, width)) {
        if (!most && rest.len > width)
            buf_printf(&lines->text, "  (%zu more characters)", rest.len);
        else
            buf_printf(&lines->text, "  %.*s", SLICE_ARG(slice_first(rest, width)));
        end_line(lines);
    }
}

static void add_keys(const struct screen *screen, struct lines *lines,
                     const struct question *question)
{
    AUTO_BUF struct buf keys = {0};
    for (size_t i = 0; i < ANSWER_COUNT; i++)
        if (question->offered[i])
            buf_printf(&keys, "%s[%c] %s", keys.len ? "  " : "", answers[i].key, answers[i].label);
    add_wrapped(screen, lines, "", buf_text(&keys), SIZE_MAX);
}

static void add_question(const struct screen *screen, struct lines *lines,
                         const struct questions *questions, size_t chosen)
{
    const struct question *question = &questions->at[chosen];
    paint(screen, lines, BOLD_YELLOW);
    buf_printf(&lines->text, "Question %zu of %zu from ", chosen + 1, questions->total);
    view_ascii(&lines->text, slice_of(registry_text(&question->sandbox->entry, "id")));
    buf_printf(&lines->text, ": %lld waiting, refused in %lld s", (long long)question->count,
               (long long)question->seconds_left);
    end_line(lines);
    add_wrapped(screen, lines, "host: ", question->host.text, SIZE_MAX);
    add_wrapped(screen, lines, "", question->request, GREATER(screen->height / 3, 2));
    if (*question->rule)
        add_wrapped(screen, lines, "rule: ", question->rule, GREATER(screen->height / 6, 2));
    add_keys(screen, lines, question);
}

static void add_top(const struct screen *screen, struct lines *lines, size_t question_count)
{
    size_t running = 0;
    LIST_EACH (link, &screen->watched->sandboxes)
        running += CONTAINER_OF(link, struct watched_sandbox, link)->entry.alive;
    paint(screen, lines, REVERSED);
    buf_printf(&lines->text, " yett watch  %zu running  [q] quit%s ", running,
               question_count > 1 ? "  [j] [k] other questions" : "");
    end_line(lines);
    add_totals(&lines->text, screen->watched->totals);
    end_line(lines);
}

static void add_events(const struct screen *screen, struct lines *lines, size_t room)
{
    size_t end = lines->count + room;
    size_t shown = LESSER(LESSER(screen->event_count, (size_t)SCREEN_EVENTS), room);
    for (size_t i = screen->event_count - shown; i < screen->event_count; i++, lines->count++)
        buf_add(&lines->text, buf_slice(&screen->events[i % SCREEN_EVENTS]));
    while (lines->count < end)
        end_line(lines);
}

/* The terminal does not wrap, so wide characters only end the line early. */
static void add_clipped(struct buf *out, struct slice line, size_t width)
{
    while (line.len && width) {
        bool is_colour = line.at[0] == '\x1b';
        size_t len =
            is_colour ? slice_find_byte(line, 'm') + 1 : GREATER(utf8_char_length(line), 1);
        buf_add(out, slice_first(line, len));
        line = slice_after(line, len);
        width -= !is_colour;
    }
}

bool screen_draw(const struct screen *screen, const struct questions *questions, size_t chosen,
                 struct buf *out)
{
    CLEANUP(lines_free) struct lines frame = {0};
    CLEANUP(lines_free) struct lines bottom = {0};
    if (questions->count && screen->width >= LEAST_WIDTH)
        add_question(screen, &bottom, questions, chosen);
    bool fits = bottom.count && TOP_LINES + bottom.count < screen->height;
    if (questions->count && !fits) {
        buf_truncate(&bottom.text, 0);
        bottom.count = 0;
        buf_add_text(&bottom.text, "A question needs more room.");
        end_line(&bottom);
    }
    view_text(&bottom.text, slice_of(screen->message.text));
    end_line(&bottom);

    add_top(screen, &frame, questions->count);
    size_t room = screen->height - LESSER(TOP_LINES + bottom.count, screen->height);
    add_sandboxes(screen, &frame, room / 3);
    room -= frame.count - TOP_LINES;
    if (room > 2) {
        end_line(&frame);
        add_events(screen, &frame, room - 2);
        end_line(&frame);
    }
    buf_add(&frame.text, buf_slice(&bottom.text));

    struct slice rest = buf_slice(&frame.text);
    for (size_t row = 1; row <= screen->height; row++) {
        buf_printf(out, "\x1b[%zu;1H" RESET "\x1b[K", row);
        add_clipped(out, slice_take_item(&rest, '\n'), screen->width);
    }
    return fits && !frame.text.failed && !bottom.text.failed && !out->failed;
}

void screen_free(struct screen *screen)
{
    for (size_t i = 0; i < SCREEN_EVENTS; i++)
        buf_free(&screen->events[i]);
}
