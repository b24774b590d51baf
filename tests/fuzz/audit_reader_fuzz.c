/* Any file is read by every reader. The view has no control character, the page has no script but
 * its own two, and the draft is a policy that loads. */
#include "audit/read/reader.h"
#include "audit/read/report.h"
#include "audit/read/summary.h"
#include "audit/read/view.h"
#include "base/file.h"
#include "cli/learn/draft.h"
#include "policy/policy.h"

#include <sys/mman.h>
#include <unistd.h>

struct readers {
    struct audit_summary summary;
    struct audit_report *report;
    struct draft *draft;
};

static void check_one_plain_line(struct buf *line)
{
    struct slice text = buf_slice(line);
    INVARIANT(slice_ends(text, SLICE("\n")));
    for (size_t i = 0; i + 1 < text.len; i++)
        INVARIANT((uint8_t)text.at[i] >= ' ' && text.at[i] != 0x7f);
    buf_free(line);
}

static void see(void *owner, const struct audit_event *event)
{
    struct readers *readers = owner;
    struct buf line = {0};
    view_event(&line, event, (struct view_style){0});
    check_one_plain_line(&line);
    view_event_json(&line, event);
    check_one_plain_line(&line);
    audit_summary_add(&readers->summary, event);
    audit_report_add(readers->report, event);
    draft_add(readers->draft, event);
}

static void check_page(struct audit_report *report)
{
    AUTO_BUF struct buf page = {0};
    audit_report_write(report, SLICE("title"), &page);
    static const struct slice opening = SLICE_INIT("type=\"application/json\">");
    struct slice data = buf_slice(&page);
    data = slice_after(data, slice_find(data, opening) + opening.len);
    json_t *json = json_loadb(data.at, slice_find_byte(data, '<'), JSON_ALLOW_NUL, NULL);
    INVARIANT(json);
    json_decref(json);
}

static void check_draft(struct draft *draft)
{
    AUTO_BUF struct buf yaml = {0};
    draft_write(draft, &yaml);
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    policy_source_set_text(&source, "draft", buf_slice(&yaml));
    struct problem problem;
    AUTO_POLICY const struct policy *policy = policy_compile(&source, &problem);
    INVARIANT(policy && !policy->top->deny_count && !policy->named_count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct known_presets presets;
    if (!presets.count)
        known_presets_load(&presets);
    AUTO_CLOSE int fd = memfd_create("record", MFD_CLOEXEC);
    INVARIANT(fd_write_all(fd, (struct slice){(const char *)data, size}));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    struct readers readers = {AUDIT_SUMMARY_INIT, audit_report_new(), draft_new(&presets)};
    struct problem problem;
    if (audit_read(path, &(struct audit_reading){see, .owner = &readers}, &problem)) {
        AUTO_BUF struct buf table = {0};
        audit_summary_table(&readers.summary, &table);
        check_page(readers.report);
        check_draft(readers.draft);
    }
    audit_summary_free(&readers.summary);
    audit_report_free(readers.report);
    draft_free(readers.draft);
    return 0;
}
