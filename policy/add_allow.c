#include "policy/add_allow.h"

#include "base/encoding.h"
#include "base/file.h"
#include "policy/policy.h"

#include <limits.h>
#include <sys/stat.h>

static bool says_nothing(struct slice text)
{
    text = slice_trim(text);
    return !text.len || text.at[0] == '#';
}

/* The indentation of the list that follows, or two spaces if none does. */
static struct slice indentation_of_list(struct slice rest)
{
    struct slice line = {0};
    while (rest.len && says_nothing(line))
        line = slice_take_item(&rest, '\n');
    return slice_starts(slice_trim(line), SLICE("-"))
               ? slice_first(line, slice_find_byte(line, '-'))
               : SLICE("  ");
}

/* The new rule goes first, the one place that can be found without reading the others. */
static void insert_rule(struct slice text, struct slice item, struct buf *out)
{
    const char *newline = slice_find(text, SLICE("\r\n")) < text.len ? "\r\n" : "\n";
    struct slice rest = text, line = {0};
    bool found = false;
    while (rest.len && !found) {
        line = slice_take_item(&rest, '\n');
        found = slice_take_prefix(&line, SLICE("allow:"));
    }
    if (found && slice_starts(slice_trim(line), SLICE("["))) {
        size_t after = (size_t)(slice_trim(line).at - text.at) + 1;
        bool empty = slice_starts(slice_trim(slice_after(text, after)), SLICE("]"));
        buf_printf(out, "%.*s%.*s%s", (int)after, text.at, SLICE_ARG(item), empty ? "" : ", ");
        buf_add(out, slice_after(text, after));
        return;
    }
    struct slice before = slice_first(text, text.len - rest.len);
    buf_printf(out, "%.*s%s", SLICE_ARG(before), slice_ends(before, SLICE("\n")) ? "" : newline);
    if (!found)
        buf_printf(out, "allow:%s", newline);
    struct slice indentation = indentation_of_list(rest);
    buf_printf(out, "%.*s- %.*s%s", SLICE_ARG(indentation), SLICE_ARG(item), newline);
    buf_add(out, rest);
}

static bool has_one_more_allow(const struct ruleset *before, const struct ruleset *after)
{
    return after->allow_count == before->allow_count + 1 &&
           after->deny_count == before->deny_count &&
           after->policy->named_count == before->policy->named_count;
}

bool policy_file_add_allow(const char *path, const char *rule, struct problem *problem)
{
    char real[PATH_MAX];
    struct stat status;
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    if (!realpath(path, real) || stat(real, &status) != 0)
        return problem_errno(problem, "cannot find %s", path);
    AUTO_POLICY const struct policy *before =
        policy_source_read(&source, path, problem) ? policy_compile(&source, problem) : NULL;
    if (!before)
        return false;
    AUTO_BUF struct buf item = {0}, text = {0};
    json_quote(&item, slice_of(rule));
    insert_rule(buf_slice(&source.text), buf_slice(&item), &text);
    buf_truncate(&source.text, 0);
    buf_add(&source.text, buf_slice(&text));
    AUTO_POLICY const struct policy *after =
        item.failed || text.failed ? NULL : policy_compile(&source, problem);
    if (!after || !has_one_more_allow(before->top, after->top))
        return problem_set(problem,
                           "cannot tell where the rule goes in %s; add %s under `allow:` "
                           "yourself",
                           path, buf_text(&item));
    return file_write(real, buf_slice(&text), status.st_mode & 0777, FILE_REPLACE, problem);
}
