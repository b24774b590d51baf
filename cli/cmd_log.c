#include "audit/read/reader.h"
#include "audit/read/summary.h"
#include "audit/read/view.h"
#include "cli/log_verify.h"
#include "cli/record.h"

#include <fnmatch.h>
#include <unistd.h>

struct listing {
    const struct arguments *arguments;
    bool json, summarize;
    struct view_style style;
    struct audit_summary summary;
    struct buf text;
};

static bool is_sandbox(const struct audit_event *event, struct slice wanted)
{
    return slice_equal(event->sandbox, wanted);
}

static bool is_type(const struct audit_event *event, struct slice wanted)
{
    while (wanted.len)
        if (slice_equal(event->type_name, slice_take_item(&wanted, ',')))
            return true;
    return false;
}

static bool is_verdict(const struct audit_event *event, struct slice wanted)
{
    return slice_equal(event_text(event, "verdict"), wanted);
}

static bool is_host(const struct audit_event *event, struct slice wanted)
{
    struct host host, exact;
    if (!event_host(event, &host))
        return false;
    if (host_parse(wanted, &exact))
        return slice_equal(host_slice(&host), host_slice(&exact));
    return fnmatch(wanted.at, host.text, FNM_CASEFOLD) == 0;
}

/* Every filter that was given must pass, and a repeated one passes on any of its values. */
static bool selected(const struct arguments *arguments, const struct audit_event *event)
{
    static const struct {
        const char *flag;
        bool (*passes)(const struct audit_event *event, struct slice wanted);
    } filters[] = {
        {"sandbox", is_sandbox}, {"type", is_type}, {"verdict", is_verdict}, {"host", is_host}};

    for (size_t f = 0; f < COUNT_OF(filters); f++) {
        bool given = false, passed = false;
        for (size_t i = 0; i < arguments->flag_count && !passed; i++) {
            if (strcmp(arguments->flags[i].flag->name, filters[f].flag) != 0)
                continue;
            given = true;
            passed = filters[f].passes(event, slice_of(arguments->flags[i].value));
        }
        if (given && !passed)
            return false;
    }
    return true;
}

static void print_text(struct listing *listing)
{
    fputs(buf_text(&listing->text), stdout);
    buf_truncate(&listing->text, 0);
}

static void see(void *owner, const struct audit_event *event)
{
    struct listing *listing = owner;
    if (!selected(listing->arguments, event))
        return;
    if (listing->summarize) {
        audit_summary_add(&listing->summary, event);
        return;
    }
    if (listing->json)
        view_event_json(&listing->text, event);
    else
        view_event(&listing->text, event, listing->style);
    print_text(listing);
}

static bool flush_output(UNUSED void *owner)
{
    return fflush(stdout) == 0 && !ferror(stdout);
}

static void print_summary(struct listing *listing)
{
    if (listing->json) {
        json_t *summary = audit_summary_json(&listing->summary);
        json_dumpf(summary, stdout, JSON_COMPACT | JSON_REAL_PRECISION(12));
        json_decref(summary);
        putchar('\n');
    } else {
        audit_summary_table(&listing->summary, &listing->text);
        print_text(listing);
    }
}

#define SPACED_NAME(symbol, name) " " name

/* Returns 0, or the status to exit with. */
static int check_flags(const struct arguments *arguments)
{
    const struct command *command = arguments->command;
    if (argument(arguments, "key"))
        return usage_error(command, "--key is for --verify; add that");
    if (argument(arguments, "follow") && argument(arguments, "summary"))
        return usage_error(command, "--summary needs the end of the file, so it cannot --follow");
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const char *name = arguments->flags[i].flag->name, *value = arguments->flags[i].value;
        if (!strcmp(name, "verdict") && strcmp(value, "allow") != 0 && strcmp(value, "deny") != 0)
            return usage_error(command, "--verdict is allow or deny, not \"%s\"", value);
        if (!strcmp(name, "color") && strcmp(value, "auto") != 0 && strcmp(value, "always") != 0 &&
            strcmp(value, "never") != 0)
            return usage_error(command, "--color is auto, always or never, not \"%s\"", value);
        for (struct slice types = slice_of(value); !strcmp(name, "type") && types.len;) {
            struct slice type = slice_take_item(&types, ',');
            if (event_type_named(type) == EVENT_UNKNOWN)
                say("warning: \"%.*s\" is none of the types:" EVENT_TYPE_LIST(SPACED_NAME),
                    SLICE_ARG(type));
        }
    }
    return 0;
}

static bool wants_colour(const char *when)
{
    return !when || !strcmp(when, "auto") ? view_wants_colour(STDOUT_FILENO)
                                          : !strcmp(when, "always");
}

static int run(const struct arguments *arguments)
{
    if (argument(arguments, "verify"))
        return log_verify(arguments);
    int status = check_flags(arguments);
    if (status)
        return status;
    AUTO_FREE char *path = record_path(arguments);
    if (!path)
        return EXIT_BAD_INPUT;

    struct listing listing = {
        .arguments = arguments,
        .json = argument(arguments, "json"),
        .summarize = argument(arguments, "summary"),
        .style.colour = wants_colour(argument(arguments, "color")),
        .summary = AUDIT_SUMMARY_INIT,
    };
    struct audit_reading reading = {see, flush_output, &listing, argument(arguments, "follow")};
    struct problem problem;
    if (!audit_read(path, &reading, &problem)) {
        say("%s", problem.text);
        status = EXIT_BAD_INPUT;
    } else if (listing.summarize) {
        print_summary(&listing);
    }
    if (!flush_output(NULL)) {
        say("cannot write to standard output");
        status = EXIT_OWN_FAILURE;
    }
    audit_summary_free(&listing.summary);
    buf_free(&listing.text);
    return status;
}

const struct command command_log = {
    .name = "log",
    .summary = "Show an audit record",
    .usage = "[FLAGS] [FILE|ID]",
    .details = "Prints one line for each event, with times in UTC. With no FILE it reads the\n"
               "record of the latest run; \"-\" is standard input. An event must pass every\n"
               "filter, and a filter that is repeated passes on any of its values.\n"
               "\n"
               "--verify checks the record's hash chain, through several FILEs if it has been\n"
               "rotated, oldest first. It exits 0 if the record is whole, 1 if lines have been\n"
               "changed, removed or reordered, 3 if it has lines with no chain, and 4 if it is\n"
               "cut short or still being written.\n"
               "\n"
               "Examples:\n"
               "  yett log --verdict deny\n"
               "  yett log --follow --type http,llm --host '*.example.com' audit.jsonl\n"
               "  yett log --summary --sandbox build-7 audit.jsonl\n"
               "  yett log --verify --key audit.pub audit.jsonl.1 audit.jsonl\n",
    .flags =
        (const struct flag[]){
            {"follow", NULL, "Keep showing events as they are written", 'f'},
            {"sandbox", "ID", "Only this sandbox's events", .repeats = true},
            {"type", "TYPES", "Only these types, such as http,dns", .repeats = true},
            {"verdict", "VERDICT", "Only allow, or only deny"},
            {"host", "HOST", "Only events about this host; * matches anything", .repeats = true},
            {"summary", NULL, "Print totals for each host, with tokens and cost"},
            {"json", NULL, "Print JSON"},
            {"color", "WHEN", "auto, always or never"},
            {"verify", NULL, "Check that no line has been changed, removed or reordered"},
            {"key", "FILE", "With --verify: require signatures by this key", .repeats = true},
            RUN_FLAG,
            {0},
        },
    .run = run,
};
