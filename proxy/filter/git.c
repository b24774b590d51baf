/* `git`: holds a push until its commands have come, and lets the pack stream once all are allowed.
 * Which URLs belong to a repository is the matcher's to say. */
#include "audit/write/log.h"
#include "policy/spec/govern.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/git_push.h"
#include "proxy/filter/request.h"

enum { GIT_COMMAND_LIST_BYTES = 8 * MIB, GIT_RECORDED_REFS = 100 };

enum git_request { REQUEST_PUSH, REQUEST_LFS_BATCH };

struct git {
    enum git_request request;
    struct git_push push;
    bool lfs_downloads, lfs_other;
};

static bool mentions(struct slice text, const char *word)
{
    return slice_find(text, slice_of(word)) < text.len;
}

static void *git_open(struct exchange *x)
{
    if (!x->decision.git || !request_has_body(x->request))
        return NULL;
    struct slice path = request_loose_path(&x->arena, x->url.path);
    bool is_push =
        slice_ends(path, SLICE("/git-receive-pack")) ||
        mentions(http_field_value(&x->request->fields, SLICE("content-type")), "receive-pack");
    if (!is_push && !slice_ends(path, SLICE("/objects/batch")))
        return NULL;
    struct git *git = ARENA_NEW(&x->arena, struct git, 1);
    if (git)
        git->request = is_push ? REQUEST_PUSH : REQUEST_LFS_BATCH;
    return git;
}

/* Pushes */

static bool permits(const struct git_spec *spec, const struct git_command *command)
{
    return name_list_has_ref(command->deletes ? &spec->delete : &spec->push, command->ref);
}

static void write_reason(const struct git_spec *spec, bool deletes, struct buf *out)
{
    enum { LISTED_BYTES = 200 };
    const struct name_list *refs = deletes ? &spec->delete : &spec->push;
    buf_printf(out, "yett: the policy permits %s ", deletes ? "deleting" : "pushing to");
    buf_add_text(out, refs->count ? "only " : "no ref");
    for (size_t i = 0; i < refs->count && out->len < LISTED_BYTES; i++)
        buf_printf(out, "%s%.*s", i ? ", " : "",
                   SLICE_ARG(slice_first(refs->patterns[i], LISTED_BYTES)));
}

/* git prints a refusal only if it comes as the protocol's own report, after the whole pack. */
static void report_to_git(struct exchange *x, struct slice body)
{
    const struct git_spec *spec = x->decision.git->git;
    AUTO_BUF struct buf lines = {0};
    AUTO_BUF struct buf reason = {0};
    struct git_push push = {0};
    for (struct git_command command; git_push_next(&push, body, &command) == GIT_READ_COMMAND;) {
        buf_truncate(&reason, 0);
        if (permits(spec, &command))
            buf_add_text(&reason, "yett: another ref in this push was refused");
        else
            write_reason(spec, command.deletes, &reason);
        git_report_add(&lines, command.ref, buf_text(&reason));
    }
    AUTO_BUF struct buf report = {0};
    git_report_finish(buf_slice(&lines), push.wants_sideband, &report);
    if (!push.wants_report || lines.failed || report.failed)
        return;
    x->reply.status = 200;
    x->reply.content_type = SLICE("application/x-git-receive-pack-result");
    x->reply.body = arena_copy(&x->arena, buf_slice(&report));
    x->reply.after_upload = true;
}

static void list_refs(struct audit_log *log, const char *name, struct slice body, bool deletes)
{
    struct git_push push = {0};
    struct git_command command;
    audit_list_begin(log, name);
    for (size_t listed = 0;
         listed < GIT_RECORDED_REFS && git_push_next(&push, body, &command) == GIT_READ_COMMAND;) {
        if (command.deletes == deletes) {
            audit_list_item(log, command.ref);
            listed++;
        }
    }
    audit_list_end(log);
}

static void record_push(const struct exchange *x, struct slice body, enum verdict verdict)
{
    struct audit_log *log = x->worker->audit;
    if (verdict == VERDICT_ALLOW)
        audit_begin(log, "git", x->tenant->id);
    else if (!audit_begin_mergeable(log, "git", x->tenant->id, verdict, x->reply.reason))
        return;
    audit_verdict(log, verdict);
    audit_text(log, "host", host_slice(&x->url.host));
    audit_text(log, "path", x->url.path);
    list_refs(log, "refs", body, false);
    list_refs(log, "deleted", body, true);
    exchange_write_id(x);
    audit_end(log);
}

static enum fault judge_push(struct exchange *x, struct slice body)
{
    const struct rule *rule = x->decision.git;
    struct git_push push = {0};
    bool has_commands = false; /* git probes with an empty list before a large push. */
    for (struct git_command command; git_push_next(&push, body, &command) == GIT_READ_COMMAND;) {
        has_commands = true;
        if (permits(rule->git, &command))
            continue;
        exchange_refuse(x, FAULT_GIT_REFUSED, "%.*s may not be %s", SLICE_ARG(command.ref),
                        command.deletes ? "deleted" : "pushed to");
        exchange_hint(x, "add it to `git.%s` on the rule '%s'", command.deletes ? "delete" : "push",
                      rule->text.at);
        report_to_git(x, body);
        record_push(x, body, VERDICT_DENY);
        return FAULT_GIT_REFUSED;
    }
    if (has_commands)
        record_push(x, body, VERDICT_ALLOW);
    return FAULT_NONE;
}

static enum step inspect_push(struct git *git, struct exchange *x)
{
    AUTO_BUF struct buf storage = {0};
    struct slice body = buf_slice(&x->held);
    if (request_is_compressed(x->request)) {
        if (!x->held_whole)
            return STEP_MORE;
        if (request_body(x, "git", &storage, &body) != FAULT_NONE)
            return STEP_STOP;
    }
    struct git_command command;
    enum git_read result;
    do
        result = git_push_next(&git->push, slice_first(body, GIT_COMMAND_LIST_BYTES), &command);
    while (result == GIT_READ_COMMAND);

    if (result == GIT_READ_DONE)
        return judge_push(x, body) == FAULT_NONE ? STEP_NEXT : STEP_STOP;
    if (result == GIT_READ_MORE && body.len >= GIT_COMMAND_LIST_BYTES) {
        exchange_refuse(x, FAULT_BODY_TOO_LARGE, "this push's list of refs is over %d MiB",
                        GIT_COMMAND_LIST_BYTES / MIB);
        exchange_hint(x, "push fewer refs at a time");
        return STEP_STOP;
    }
    if (result == GIT_READ_MORE && !x->held_whole)
        return STEP_PREFIX;
    request_unreadable(x, "git", "is not a well-formed push");
    return STEP_STOP;
}

/* LFS, where only the body tells a download from an upload */

static void on_operation(void *owner, const struct json_value *value)
{
    struct git *git = owner;
    bool downloads = value->kind == SCANNED_STRING && slice_equal(value->text, SLICE("download"));
    git->lfs_downloads |= value->id && downloads;
    git->lfs_other |= value->id && !downloads;
}

static enum fault judge_lfs(struct git *git, struct exchange *x)
{
    static const struct json_watch members[] = {{SLICE_INIT("operation"), 1}, {{0}}};
    static const struct json_watch batch = {.members = members};
    TRY(request_scan_held(
        x, "git", (struct json_scan_terms){&batch, on_operation, git, GOVERNED_NAME_BYTES}));
    if (git->lfs_downloads && !git->lfs_other)
        return FAULT_NONE;
    x->reply.content_type = SLICE("application/vnd.git-lfs+json");
    x->reply.body = SLICE("{\"message\":\"yett: the policy permits LFS downloads only\"}\n");
    exchange_refuse(x, FAULT_GIT_REFUSED, "LFS objects may only be downloaded");
    return exchange_hint(x, "add `push` to `git` on the rule '%s'", x->decision.git->text.at);
}

static enum step git_inspect(void *state, struct exchange *x)
{
    struct git *git = state;
    if (git->request == REQUEST_PUSH)
        return inspect_push(git, x);
    if (x->decision.git->git->push.count)
        return STEP_NEXT;
    if (!x->held_whole)
        return STEP_MORE;
    return judge_lfs(git, x) == FAULT_NONE ? STEP_NEXT : STEP_STOP;
}

const struct filter git_filter = {
    .open = git_open,
    .inspect = git_inspect,
    .policy_replaced = filter_keeps_no_policy,
};
