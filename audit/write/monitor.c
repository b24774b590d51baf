#include "audit/write/monitor.h"

#include "audit/read/refusals.h"
#include "audit/read/view.h"
#include "base/encoding.h"
#include "base/file.h"

#include <fnmatch.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

enum { REFUSALS_SHOWN = 10, LIVE_WAIT_MS = 200 };

struct audit_monitor {
    bool outlived; /* A sink that is stuck may still use it, so it is never freed. */
    bool live;
    struct view_style style;
    struct buf omitted;   /* Patterns, each with a NUL. */
    uint64_t unshown;     /* Events since standard error last took one. The sink's thread's own. */
    pthread_mutex_t lock; /* Over the three below. */
    struct refusals refusals, failures;
    uint64_t learned;
};

/* If standard error is gone, there is nobody to tell. */
static void print(struct buf *text)
{
    bool printed UNUSED = fd_write_all(STDERR_FILENO, buf_slice(text));
}

/* This runs on the sink's thread, so a pager or a paused terminal must not hold it up: the record
 * would stall, and every request with it. A pipe that is ready takes PIPE_BUF bytes at once. */
static void show_live(struct audit_monitor *monitor, const struct audit_event *event)
{
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&room, 1, monitor->unshown ? 0 : LIVE_WAIT_MS) <= 0) {
        monitor->unshown++;
        return;
    }
    AUTO_BUF struct buf text = {0};
    if (monitor->unshown)
        buf_printf(&text, "yett: standard error was full; the record has %llu events not shown\n",
                   (unsigned long long)monitor->unshown);
    monitor->unshown = 0;
    buf_add_text(&text, "yett: ");
    view_event(&text, event, monitor->style);
    /* Colour means a terminal, where a cut could fall inside an escape sequence. */
    if (text.len > PIPE_BUF && !monitor->style.colour) {
        struct slice ending = SLICE("...\n");
        size_t len = PIPE_BUF - ending.len;
        while (!utf8_char_length(slice_after(buf_slice(&text), len)))
            len--;
        buf_truncate(&text, len);
        buf_add(&text, ending);
    }
    print(&text);
}

static bool contains(struct slice line, struct slice field)
{
    return slice_find(line, field) < line.len;
}

/* A lookup or a connection has no path, so it is omitted if any pattern has its host. */
static bool is_omitted(const struct audit_monitor *monitor, const struct audit_event *event)
{
    struct host host;
    struct url url;
    if (!monitor->omitted.len || !event_host(event, &host))
        return false;
    AUTO_BUF struct buf name = {0};
    AUTO_BUF struct buf path = {0};
    buf_add(&name, host_slice(&host));
    if (url_parse(event_text(event, "url"), &url))
        buf_add(&path, slice_after(url.path, 1));
    for (struct slice rest = buf_slice(&monitor->omitted), pattern;
         slice_take_until(&rest, '\0', &pattern);) {
        char hosts[NAME_MAX + 1];
        if (slice_to_text(slice_take_item(&pattern, '/'), hosts, sizeof hosts) &&
            fnmatch(hosts, buf_text(&name), 0) == 0 &&
            (!pattern.len || event->type != EVENT_HTTP ||
             fnmatch(pattern.at, buf_text(&path), 0) == 0))
            return true;
    }
    return false;
}

static void see(void *owner, struct slice line)
{
    struct audit_monitor *monitor = owner;
    /* Parsing every line would cost a run more than serving its request did. */
    bool wanted = monitor->live || contains(line, SLICE("\"verdict\":\"deny\"")) ||
                  contains(line, SLICE("\"learned\":true")) || contains(line, SLICE("\"error\":"));
    struct audit_event event;
    if (!wanted || !audit_event_parse(line, &event))
        return;
    pthread_mutex_lock(&monitor->lock);
    if (!is_omitted(monitor, &event))
        refusals_add(&monitor->refusals, &event);
    refusals_add_failure(&monitor->failures, &event);
    monitor->learned += (event.type == EVENT_HTTP || event.type == EVENT_TCP) && event.allowed &&
                        event_flag(&event, "learned");
    pthread_mutex_unlock(&monitor->lock);

    /* Samples come every second, and would outnumber the command's own events. */
    if (monitor->live && event.type != EVENT_RESOURCE)
        show_live(monitor, &event);
    audit_event_release(&event);
}

struct audit_monitor *audit_monitor_new(bool live)
{
    struct audit_monitor *monitor = must_calloc(1, sizeof *monitor);
    *monitor = (struct audit_monitor){
        .live = live,
        .style = {.colour = live && view_wants_colour(STDERR_FILENO), .one_run = true},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .refusals = REFUSALS_INIT,
        .failures = REFUSALS_INIT,
    };
    return monitor;
}

void audit_monitor_omit(struct audit_monitor *monitor, struct slice pattern)
{
    buf_printf(&monitor->omitted, "%.*s%c", SLICE_ARG(pattern), '\0');
}

static void note_outlived(void *monitor)
{
    ((struct audit_monitor *)monitor)->outlived = true;
}

struct audit_observer audit_monitor_observer(struct audit_monitor *monitor)
{
    return (struct audit_observer){see, monitor, .outlived = note_outlived};
}

static void add_next_step(struct buf *text, const char *step, const char *path)
{
    if (!path || strcmp(path, "-") == 0)
        return;
    buf_printf(text, "yett: %s ", step);
    terminal_escape(text, slice_of(path));
    buf_add_byte(text, '\n');
}

void audit_monitor_summarize(struct audit_monitor *monitor, const char *path)
{
    AUTO_BUF struct buf text = {0};
    pthread_mutex_lock(&monitor->lock);
    double refused = monitor->refusals.total;
    if (refused > 0) {
        buf_printf(&text, "yett: %.0f %s refused:\n", refused,
                   refused == 1 ? "attempt was" : "attempts were");
        refusals_write(&monitor->refusals, REFUSALS_SHOWN, "  ", &text);
        add_next_step(&text, "to see them all: yett log --verdict deny", path);
    }
    double failed = monitor->failures.total;
    if (failed > 0) {
        buf_printf(&text, "yett: %.0f allowed %s failed:\n", failed,
                   failed == 1 ? "attempt" : "attempts");
        refusals_write(&monitor->failures, REFUSALS_SHOWN, "  ", &text);
    }
    if (monitor->learned) {
        buf_printf(&text, "yett: --learn let through %llu %s that no rule allows\n",
                   (unsigned long long)monitor->learned,
                   monitor->learned == 1 ? "request" : "requests");
        add_next_step(&text, "to draft a policy: yett learn", path);
    }
    refusals_free(&monitor->refusals);
    refusals_free(&monitor->failures);
    monitor->learned = 0;
    pthread_mutex_unlock(&monitor->lock);
    print(&text);
}

void audit_monitor_free(struct audit_monitor *monitor)
{
    if (!monitor || monitor->outlived)
        return;
    refusals_free(&monitor->refusals);
    refusals_free(&monitor->failures);
    buf_free(&monitor->omitted);
    pthread_mutex_destroy(&monitor->lock);
    free(monitor);
}
