/* Recursive descent over executable documents, with a function for each rule of the grammar. After
 * an error the lexer gives only TOKEN_END, so every loop stops and no caller has to check. */
#include "proxy/filter/graphql/document.h"

#include "base/table.h"
#include "proxy/filter/graphql/lexer.h"

/* An operation or a fragment. The lists have only what is at its top level. */
struct definition {
    struct table_entry entry;
    enum graphql_kind kind;
    struct graphql_name *fields, *spreads;
    struct definition *next_pending;
    bool reached;
};

struct parser {
    struct lexer lexer;
    struct arena *arena;
    unsigned depth;
    struct table operations, fragments;
};

#define NO_MEMORY "cannot be read for want of memory"

/* For a punctuator or a keyword. A string's token has its quotes, so it is never equal. */
static bool at(const struct parser *p, const char *text)
{
    return slice_equal(p->lexer.token, slice_of(text));
}

static bool skip(struct parser *p, const char *text)
{
    if (!at(p, text))
        return false;
    lexer_advance(&p->lexer);
    return true;
}

static void expect(struct parser *p, const char *text)
{
    if (!skip(p, text))
        lexer_fail(&p->lexer, GRAPHQL_INVALID);
}

static struct slice expect_name(struct parser *p)
{
    struct slice name = p->lexer.token;
    if (p->lexer.kind != TOKEN_NAME)
        lexer_fail(&p->lexer, GRAPHQL_INVALID);
    lexer_advance(&p->lexer);
    return name;
}

static bool skip_description(struct parser *p)
{
    if (p->lexer.kind != TOKEN_STRING)
        return false;
    lexer_advance(&p->lexer);
    return true;
}

/* Every recursion passes through here. */
static bool enter(struct parser *p, const char *bracket)
{
    if (!skip(p, bracket))
        return false;
    if (++p->depth > GRAPHQL_MAX_DEPTH)
        lexer_fail(&p->lexer, "nests too deeply");
    return true;
}

/* Also true after an error. */
static bool leave(struct parser *p, const char *bracket)
{
    if (!p->lexer.error && !skip(p, bracket))
        return false;
    p->depth--;
    return true;
}

static void parse_value(struct parser *p, bool constant);

static void parse_named_value(struct parser *p, bool constant)
{
    expect_name(p);
    expect(p, ":");
    parse_value(p, constant);
}

static void parse_value(struct parser *p, bool constant)
{
    if (enter(p, "[")) {
        while (!leave(p, "]"))
            parse_value(p, constant);
    } else if (enter(p, "{")) {
        while (!leave(p, "}"))
            parse_named_value(p, constant);
    } else if (p->lexer.kind == TOKEN_NUMBER || p->lexer.kind == TOKEN_STRING) {
        lexer_advance(&p->lexer);
    } else {
        if (!constant)
            skip(p, "$");
        expect_name(p);
    }
}

static void parse_arguments(struct parser *p, bool constant)
{
    if (!enter(p, "("))
        return;
    do
        parse_named_value(p, constant);
    while (!leave(p, ")"));
}

static void parse_directives(struct parser *p, bool constant)
{
    while (skip(p, "@")) {
        expect_name(p);
        parse_arguments(p, constant);
    }
}

static void parse_type(struct parser *p)
{
    if (enter(p, "[")) {
        parse_type(p);
        if (!leave(p, "]"))
            lexer_fail(&p->lexer, GRAPHQL_INVALID);
    } else {
        expect_name(p);
    }
    skip(p, "!");
}

static void parse_variables(struct parser *p)
{
    if (!enter(p, "("))
        return;
    do {
        skip_description(p);
        expect(p, "$");
        expect_name(p);
        expect(p, ":");
        parse_type(p);
        if (skip(p, "="))
            parse_value(p, true);
        parse_directives(p, true);
    } while (!leave(p, ")"));
}

static void note_name(struct parser *p, struct graphql_name **list, struct slice text)
{
    struct graphql_name *name = ARENA_NEW(p->arena, struct graphql_name, 1);
    if (!name) {
        lexer_fail(&p->lexer, NO_MEMORY);
        return;
    }
    *name = (struct graphql_name){*list, text};
    *list = name;
}

/* In these, `top` is the definition whose top level is being read, or NULL beneath a field. */
static void parse_selections(struct parser *p, struct definition *top);

static void parse_field(struct parser *p, struct definition *top)
{
    struct slice name = expect_name(p);
    if (skip(p, ":")) /* That was an alias. */
        name = expect_name(p);
    if (top)
        note_name(p, &top->fields, name);
    parse_arguments(p, false);
    parse_directives(p, false);
    if (at(p, "{"))
        parse_selections(p, NULL);
}

/* What follows "...". */
static void parse_fragment_use(struct parser *p, struct definition *top)
{
    bool has_type = skip(p, "on"), is_spread = !has_type && p->lexer.kind == TOKEN_NAME;
    struct slice name = has_type || is_spread ? expect_name(p) : SLICE("");
    parse_directives(p, false);
    if (!is_spread)
        parse_selections(p, top);
    else if (top)
        note_name(p, &top->spreads, name);
}

static void parse_selections(struct parser *p, struct definition *top)
{
    if (!enter(p, "{")) {
        lexer_fail(&p->lexer, GRAPHQL_INVALID);
        return;
    }
    do {
        if (skip(p, "..."))
            parse_fragment_use(p, top);
        else
            parse_field(p, top);
    } while (!leave(p, "}"));
}

/* A server that does not validate keeps the first of two with one name, or the last. */
static void define(struct parser *p, struct table *table, struct definition *definition,
                   struct slice name)
{
    if (table_find(table, name))
        lexer_fail(&p->lexer, "has two operations or two fragments with one name");
    else if (!table_add(table, &definition->entry, name))
        lexer_fail(&p->lexer, NO_MEMORY);
}

static void parse_fragment_head(struct parser *p, struct definition *fragment)
{
    if (at(p, "on"))
        lexer_fail(&p->lexer, GRAPHQL_INVALID);
    define(p, &p->fragments, fragment, expect_name(p));
    expect(p, "on");
    expect_name(p);
}

static void parse_operation_head(struct parser *p, struct definition *operation)
{
    while (operation->kind < GRAPHQL_KINDS && !skip(p, graphql_kind_name(operation->kind)))
        operation->kind++;
    if (operation->kind == GRAPHQL_KINDS)
        lexer_fail(&p->lexer, GRAPHQL_INVALID);
    define(p, &p->operations, operation, p->lexer.kind == TOKEN_NAME ? expect_name(p) : SLICE(""));
    parse_variables(p);
}

static void parse_definition(struct parser *p)
{
    struct definition *definition = ARENA_NEW(p->arena, struct definition, 1);
    if (!definition) {
        lexer_fail(&p->lexer, NO_MEMORY);
        return;
    }
    if (!skip_description(p) && at(p, "{"))
        define(p, &p->operations, definition, SLICE(""));
    else if (skip(p, "fragment"))
        parse_fragment_head(p, definition);
    else
        parse_operation_head(p, definition);
    parse_directives(p, false);
    parse_selections(p, definition);
}

/* Each fragment is taken once, so a cycle ends, and repeated spreads cost nothing. */
static const char *collect_fields(struct parser *p, struct definition *operation,
                                  struct graphql_operation *out)
{
    *out = (struct graphql_operation){operation->kind};
    for (struct definition *pending = operation; pending;) {
        struct definition *taken = pending;
        pending = taken->next_pending;
        while (taken->fields) {
            struct graphql_name *field = taken->fields;
            taken->fields = field->next;
            field->next = out->fields;
            out->fields = field;
        }
        for (const struct graphql_name *spread = taken->spreads; spread; spread = spread->next) {
            struct table_entry *entry = table_find(&p->fragments, spread->text);
            if (!entry)
                return "uses a fragment that it does not define";
            struct definition *fragment = CONTAINER_OF(entry, struct definition, entry);
            if (fragment->reached)
                continue;
            fragment->reached = true;
            fragment->next_pending = pending;
            pending = fragment;
        }
    }
    return NULL;
}

static const char *select_operation(struct parser *p, struct slice name,
                                    struct graphql_operation *out)
{
    if (!name.len && p->operations.count > 1)
        return "has several operations, and no operationName chooses one";
    struct table_entry *entry =
        name.len ? table_find(&p->operations, name) : table_next(&p->operations, NULL);
    if (!entry)
        return name.len ? "has no operation with that operationName" : "has no operation";
    return collect_fields(p, CONTAINER_OF(entry, struct definition, entry), out);
}

const char *graphql_select(struct arena *arena, struct slice document, struct slice operation_name,
                           struct graphql_operation *out)
{
    if (document.len > GRAPHQL_DOCUMENT_BYTES)
        return "is over 1 MiB";
    struct parser p = {.lexer.rest = document, .arena = arena};
    lexer_advance(&p.lexer);
    do
        parse_definition(&p);
    while (p.lexer.kind != TOKEN_END);
    const char *error = p.lexer.error ? p.lexer.error : select_operation(&p, operation_name, out);
    table_free(&p.operations);
    table_free(&p.fragments);
    return error;
}
