#include "audit/read/report.h"
#include "base/file.h"
#include "base/same_file.h"
#include "cli/record.h"

#include <sys/stat.h>
#include <unistd.h>

static void see(void *report, const struct audit_event *event)
{
    audit_report_add(report, event);
}

/* As private as the record that it is made from. */
static bool save(const char *output, struct slice page, struct problem *problem)
{
    if (strcmp(output, "-") != 0)
        return file_write(output, page, 0600, FILE_REPLACE, problem);
    return fd_write_all(STDOUT_FILENO, page) ||
           problem_errno(problem, "cannot write to standard output");
}

static int run(const struct arguments *arguments)
{
    const char *output = argument(arguments, "output");
    if (!output)
        return usage_error(arguments->command, "name the page to write, with -o OUT.html");
    AUTO_FREE char *path = record_path(arguments);
    if (!path)
        return EXIT_BAD_INPUT;
    if (same_named_file(path, output))
        return usage_error(arguments->command, "%s is the record itself; name another", output);
    struct stat existing;
    if (strcmp(output, "-") != 0 && stat(output, &existing) == 0 && !S_ISREG(existing.st_mode))
        return usage_error(arguments->command, "%s is no plain file; -o - is standard output",
                           output);

    struct audit_report *report = audit_report_new();
    AUTO_BUF struct buf page = {0};
    struct problem problem;
    bool done =
        record_read(arguments, path, &(struct audit_reading){see, .owner = report}, &problem);
    if (done)
        audit_report_write(report, slice_of(basename(path)), &page);
    audit_report_free(report);
    if (done && save(output, buf_slice(&page), &problem))
        return 0;
    say("%s", problem.text);
    return EXIT_BAD_INPUT;
}

const struct command command_report = {
    .name = "report",
    .summary = "Make a page that replays an audit record",
    .usage = "[FILE] -o OUT.html",
    .details = "Writes one self-contained page, with a timeline, totals and filters. It needs no\n"
               "network. With no FILE it reads the record of the latest run.\n"
               "\n"
               "Examples:\n"
               "  yett report -o run.html\n"
               "  yett report audit.jsonl --sandbox build-7 -o build-7.html\n",
    .flags =
        (const struct flag[]){
            {"output", "FILE", "The page to write; - is standard output", 'o'},
            {"sandbox", "ID", "Only this sandbox's events"},
            RUN_FLAG,
            {0},
        },
    .run = run,
};
