/* `block:`, from govern.h. An item is the name of ready-made patterns, a regular expression,
 * or a mapping that gives a regular expression a name. */
#include "policy/spec/govern.h"
#include "policy/spec/inject.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define ALL_READY_MADE "secrets"
/* The search is for the mark that ends a token's prefix, which is rare in text; `head` is what
 * stands before it. A placeholder that was given the same prefix is no token. */
#define PREFIX(head, mark) mark "(?<=" head mark ")(?![\\w-]{0,16}yett-placeholder-)"
/* For a short prefix: it does not begin inside a word, but may follow an escape (\n, %20). */
#define WORD(head, mark)                                                                           \
    PREFIX(head, mark)                                                                             \
    "(?:(?<![A-Za-z0-9]" head mark ")|(?<=\\\\[nrt]" head mark "|%.." head mark "))"

/* Random URL-safe base64 holds a short prefix about once a MiB. So a prefix is no token when a long
 * run of such text lies both before it and after it. */
#define NOT_IN_BASE64(prefix) "(?:(?![\\w-]{128})|(?<![\\w-]{32}" prefix "))"
#define SHORT_PREFIX(head, mark) PREFIX(head, mark) NOT_IN_BASE64(head mark)
#define SHORT_WORD(head, mark) WORD(head, mark) NOT_IN_BASE64(head mark)

static const struct ready_made {
    const char *name, *pattern;
} ready_made[] = {
    {"private_key", "-----BEGIN[ +](?:[A-Z0-9]{1,16}[ +]){0,3}PRIVATE[ +]KEY(?:[ +]BLOCK)?-----"
                    "(?:[^-]++|-(?!-)){0,64}+"},
    {"aws_key",
     WORD("A[KS]", "IA") "(?<!(?=" AWS_PLACEHOLDER_ID ")....)[A-Z0-9]{16}(?![A-Za-z0-9+])"},
    {"github_token",
     SHORT_PREFIX("gh[pousr]", "_") "[\\w.-]{36,}|" PREFIX("github_pat", "_") "\\w{40,}"},
    {"gitlab_token", SHORT_PREFIX("glpat", "-") "[\\w-]{20,}"},
    {"openai_key",
     WORD("sk", "-") "(?:(?:proj|svcacct|admin)-[\\w-]{20,}|(?=[A-Za-z0-9]{32})" NOT_IN_BASE64(
         "sk-") "[A-Za-z0-9]+)"},
    {"anthropic_key", PREFIX("sk-ant", "-") "[a-z]{2,8}\\d\\d-[\\w-]{20,}"},
    {"google_key", WORD("A", "Iza") "[\\w-]{35}(?![\\w+-])"},
    {"slack_token", SHORT_PREFIX("xox[abeprs]", "-") "\\d{1,16}-[A-Za-z0-9-]{16,}"},
    {"stripe_key", PREFIX("[sr]k_live", "_") "[A-Za-z0-9]{24,}"},
    {"npm_token", SHORT_WORD("npm", "_") "[A-Za-z0-9]{36,}"},
    {"pypi_token", PREFIX("pypi", "-") "AgE[\\w-]{50,}"},
    {"huggingface_token", SHORT_WORD("hf", "_") "[A-Za-z]{34,}"},
};

struct pattern_list {
    struct block_pattern *patterns;
    size_t count;
};

static void free_code(void *code)
{
    pcre2_code_free(code);
}

static bool add_pattern(struct reader *reader, const struct node *at, struct slice name,
                        struct slice text, struct pattern_list *list)
{
    int error;
    size_t offset;
    /* The callouts let whoever matches count the work, and stop it. */
    uint32_t options = PCRE2_NEVER_UTF | PCRE2_NEVER_UCP | PCRE2_AUTO_CALLOUT;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)text.at, text.len, options, &error, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR why[160];
        pcre2_get_error_message(error, why, sizeof why);
        return node_error(reader, at, "this is not a regular expression: %s, at character %zu",
                          (const char *)why, offset);
    }
    list->patterns[list->count++] = (struct block_pattern){name, code};
    return reader_on_free(reader, free_code, code);
}

/* "private-keys" is "private_key". */
static bool names_ready_made(struct slice text, const char *name)
{
    struct slice wanted = slice_of(name);
    if (text.len == wanted.len + 1 && slice_ends(text, SLICE("s")))
        text.len--;
    if (text.len != wanted.len)
        return false;
    for (size_t i = 0; i < text.len; i++)
        if ((text.at[i] == '-' ? '_' : text.at[i]) != wanted.at[i])
            return false;
    return true;
}

/* A pattern for a shape can be shown in an event. One for fixed text would reveal that text, so it
 * is named by its line and column. */
static struct slice default_name(struct reader *reader, const struct node *at, struct slice text)
{
    if (strpbrk(text.at, "[*+{") || strstr(text.at, "\\d") || strstr(text.at, "\\w"))
        return text;
    return arena_printf(reader->arena, "line %u, column %u", at->line, at->column);
}

static bool read_plain_item(struct reader *reader, const struct node *node,
                            struct pattern_list *list)
{
    struct slice text;
    if (!read_text(reader, node, &text))
        return false;
    size_t before = list->count;
    bool all = slice_equal(text, SLICE(ALL_READY_MADE));
    for (const struct ready_made *r = ready_made; r < ready_made + COUNT_OF(ready_made); r++)
        if ((all || names_ready_made(text, r->name)) &&
            !add_pattern(reader, node, slice_of(r->name), slice_of(r->pattern), list))
            return false;
    if (list->count > before)
        return true;
    if (strspn(text.at, "abcdefghijklmnopqrstuvwxyz_-") == text.len &&
        (strstr(text.at, "key") || strstr(text.at, "token")))
        node_warning(reader, node,
                     "'%s' is no ready-made pattern, so it blocks that very text; write "
                     "`" ALL_READY_MADE
                     "` for all the ready-made ones, or {pattern: %s} to keep it",
                     text.at, text.at);
    return add_pattern(reader, node, default_name(reader, node, text), text, list);
}

static bool read_named_item(struct reader *reader, const struct node *node,
                            struct pattern_list *list)
{
    const struct node *pattern;
    struct slice text;
    if (!read_map(reader, node, NAMES("name", "pattern")) ||
        !read_required(reader, node, "pattern", &pattern) || !read_text(reader, pattern, &text))
        return false;
    struct slice name = default_name(reader, pattern, text);
    return read_text(reader, node_get(node, "name"), &name) &&
           add_pattern(reader, pattern, name, text, list);
}

static size_t most_patterns(const struct node *node)
{
    size_t most = 0;
    for (size_t i = 0; i < node_list_count(node); i++) {
        bool all = slice_equal(slice_trim(node_list_item(node, i)->text), SLICE(ALL_READY_MADE));
        most += all ? COUNT_OF(ready_made) : 1;
    }
    return most;
}

bool block_spec_read(struct reader *reader, const struct node *node, const struct block_spec **out)
{
    if (node_list_count(node) == 0)
        return true;
    struct block_spec *block = READER_NEW(reader, struct block_spec, 1);
    struct pattern_list list = {READER_NEW(reader, struct block_pattern, most_patterns(node))};
    if (!block || !list.patterns)
        return false;
    for (size_t i = 0; i < node_list_count(node); i++) {
        const struct node *item = node_list_item(node, i);
        if (!(item->kind == NODE_MAP ? read_named_item : read_plain_item)(reader, item, &list))
            return false;
    }
    *block = (struct block_spec){list.patterns, list.count};
    *out = block;
    return true;
}

bool block_spec_ready_made(struct reader *reader, const struct node *at,
                           const struct block_spec **out)
{
    struct node all = *at;
    all.kind = NODE_TEXT;
    all.text = SLICE(ALL_READY_MADE);
    return block_spec_read(reader, &all, out);
}
