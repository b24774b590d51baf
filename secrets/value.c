#include "secrets/value.h"

#include "base/field.h"
#include "secrets/json_path.h"

struct secret_value *value_new(void)
{
    struct secret_value *value = calloc(1, sizeof *value);
    if (value)
        *value = (struct secret_value){.references = 1, .arena.sensitive = true};
    return value;
}

struct secret_value *value_copy(const struct secret_value *value)
{
    struct secret_value *copy = value_new();
    if (!copy)
        return NULL;
    value_set_text(copy, value->text);
    for (const struct value_field *field = value->fields; field; field = field->next)
        value_add_field(copy, field->name, field->text);
    copy->renewable = value->renewable;
    copy->revocable = value->revocable;
    copy->granted_ms = value->granted_ms;
    copy->revoke_by_ms = value->revoke_by_ms;
    copy->lease_refresh_ms = value->lease_refresh_ms;
    copy->lease_expires_ms = value->lease_expires_ms;
    copy->lease = arena_copy(&copy->arena, value->lease);
    copy->granted_to = arena_copy(&copy->arena, value->granted_to);
    return copy;
}

struct secret_value *value_hold(struct secret_value *value)
{
    if (value)
        value->references++;
    return value;
}

void value_release(struct secret_value *value)
{
    if (!value || --value->references > 0)
        return;
    arena_free(&value->arena);
    free(value);
}

void value_set_text(struct secret_value *value, struct slice text)
{
    value->text = arena_copy(&value->arena, text);
}

void value_add_field(struct secret_value *value, struct slice name, struct slice text)
{
    if (value->field_count == VALUE_MAX_FIELDS)
        return;
    struct value_field *field = ARENA_NEW(&value->arena, struct value_field, 1);
    if (!field)
        return;
    *field = (struct value_field){value->fields, arena_copy(&value->arena, name),
                                  arena_copy(&value->arena, text)};
    value->fields = field;
    value->field_count++;
}

static void add_member(struct secret_value *value, struct slice name, const json_t *member)
{
    if (json_is_string(member)) {
        struct slice text = {json_string_value(member), json_string_length(member)};
        value_add_field(value, name, text);
    } else if (member && !json_is_null(member)) {
        char *text = json_dumps(member, JSON_COMPACT | JSON_ENCODE_ANY);
        value->arena.failed |= !text;
        value_add_field(value, name, slice_of(text));
        free_wiped(text);
    }
}

void value_add_fields(struct secret_value *value, json_t *object)
{
    const char *name;
    json_t *member;
    json_object_foreach (object, name, member) {
        add_member(value, slice_of(name), member);
    }
}

struct slice without_final_newline(struct slice text)
{
    if (slice_ends(text, SLICE("\r\n")))
        return slice_first(text, text.len - 2);
    return slice_ends(text, SLICE("\n")) ? slice_first(text, text.len - 1) : text;
}

static bool names_alike(struct slice a, struct slice b)
{
    for (;; a = slice_after(a, 1), b = slice_after(b, 1)) {
        slice_take_prefix(&a, SLICE("_"));
        slice_take_prefix(&b, SLICE("_"));
        if (a.len == 0 || b.len == 0)
            return a.len == b.len;
        if (ascii_lower(a.at[0]) != ascii_lower(b.at[0]))
            return false;
    }
}

static const struct value_field *find_field(const struct secret_value *value, struct slice name,
                                            bool (*same)(struct slice, struct slice))
{
    const struct value_field *field = value->fields;
    while (field && !same(field->name, name))
        field = field->next;
    return field;
}

static struct slice field_text(const struct secret_value *value, struct slice name)
{
    static const struct slice other_names[][2] = {
        {SLICE_INIT("access_key_id"), SLICE_INIT("access_key")},
        {SLICE_INIT("access_key_id"), SLICE_INIT("aws_access_key_id")},
        {SLICE_INIT("secret_access_key"), SLICE_INIT("secret_key")},
        {SLICE_INIT("secret_access_key"), SLICE_INIT("aws_secret_access_key")},
        {SLICE_INIT("session_token"), SLICE_INIT("security_token")},
        {SLICE_INIT("session_token"), SLICE_INIT("aws_session_token")},
    };
    if (name.len == 0)
        return value->text;
    const struct value_field *field = find_field(value, name, slice_equal);
    if (!field)
        field = find_field(value, name, names_alike);
    for (size_t i = 0; !field && i < COUNT_OF(other_names); i++)
        if (slice_equal(name, other_names[i][0]))
            field = find_field(value, other_names[i][1], names_alike);
    if (field)
        return field->text;
    return slice_equal(name, SLICE("value")) ? value->text : (struct slice){0};
}

struct slice value_field(const struct secret_value *value, const char *name)
{
    return field_text(value, slice_of(name));
}

bool value_same(const struct secret_value *a, const struct secret_value *b)
{
    if (a->lease.len || b->lease.len)
        return slice_equal(a->lease, b->lease);
    if (!slice_equal(a->text, b->text) || a->field_count != b->field_count)
        return false;
    for (const struct value_field *field = a->fields; field; field = field->next) {
        const struct value_field *other = find_field(b, field->name, slice_equal);
        if (!other || !slice_equal(field->text, other->text))
            return false;
    }
    return true;
}

static bool check_field(const struct secret_value *value, struct slice name, bool in_header,
                        struct problem *problem)
{
    struct slice text = field_text(value, name);
    if (text.len == 0 && name.len)
        return problem_set(problem, "its field '%.*s' is missing or empty", SLICE_ARG(name));
    if (text.len == 0 && value->field_count > 1)
        return problem_set(problem, "it has %zu fields; pick one with 'key'", value->field_count);
    if (text.len == 0)
        return problem_set(problem, "its value is empty");
    if (text.len > SECRET_VALUE_BYTES)
        return problem_set(problem, "it is too large: over %d bytes", SECRET_VALUE_BYTES);
    if (in_header && !field_value_valid(text))
        return problem_set(problem, "it is not legal in a header: it has a line break or another "
                                    "control character");
    if (in_header && slice_trim(text).len != text.len)
        return problem_set(problem, "it is not legal in a header: it begins or ends with a space");
    return true;
}

static bool check_items(const struct secret_value *value, struct secret_pairs items,
                        struct problem *problem)
{
    for (size_t i = 0; i < items.count; i++) {
        struct slice rest = slice_of(items.at[i].value), literal, name;
        while (rest.len && secret_template_take(&rest, &literal, &name)) {
            if (name.len && !check_field(value, name, false, problem))
                return false;
            if (name.len && slice_has_byte(field_text(value, name), '\0'))
                return problem_set(problem, "it has a NUL byte, and cannot be handed in");
        }
    }
    return true;
}

static void read_json_fields(struct secret_value *value)
{
    if (value->fields || !slice_starts(slice_trim(value->text), SLICE("{")))
        return;
    json_t *json = json_loadb(value->text.at, value->text.len, 0, NULL);
    value_add_fields(value, json);
    json_decref(json);
}

/* Makes a field of what the path leads to, unless some field has that very name. */
static void add_nested_field(struct secret_value *value, struct slice path)
{
    if (path.len == 0 || field_text(value, path).len)
        return;
    size_t count = value->field_count;
    for (const struct value_field *f = value->fields; f && count == value->field_count;
         f = f->next) {
        struct slice rest = path;
        bool is_pointer = slice_starts(path, SLICE("/"));
        if (!json_path_take(&rest, is_pointer, f->name))
            continue;
        if (rest.len == 0) {
            value_add_field(value, path, f->text);
            return;
        }
        json_t *json = json_loadb(f->text.at, f->text.len, 0, NULL);
        add_member(value, path, json_path_find(json, is_pointer, rest));
        json_decref(json);
    }
}

static void add_fields_of_items(struct secret_value *value, struct secret_pairs items)
{
    for (size_t i = 0; i < items.count; i++) {
        struct slice rest = slice_of(items.at[i].value), literal, name;
        while (rest.len && secret_template_take(&rest, &literal, &name))
            add_nested_field(value, name);
    }
}

static void add_nested_fields(struct secret_value *value, const struct secret_source *source)
{
    add_nested_field(value, slice_of(source->field));
    for (size_t i = 0; i < source->field_count; i++)
        add_nested_field(value, slice_of(source->fields[i].name));
    if (source->hand_in) {
        add_fields_of_items(value, source->hand_in->variables);
        add_fields_of_items(value, source->hand_in->files);
    }
}

/* A key that was stored with `echo` ends in a newline, which no request can carry. */
static void drop_final_newlines(struct secret_value *value, enum secret_kind kind)
{
    /* Local sources have dropped theirs already. */
    if (kind != SECRET_ENV && kind != SECRET_FILE && kind != SECRET_COMMAND)
        value->text = without_final_newline(value->text);
    for (struct value_field *field = value->fields; field; field = field->next)
        field->text = without_final_newline(field->text);
}

bool value_validate(struct secret_value *value, const struct secret_source *source,
                    struct problem *problem)
{
    read_json_fields(value);
    if (!source->field && value->text.len == 0 && value->field_count == 1)
        value->text = value->fields->text;
    add_nested_fields(value, source);
    if (source->field_count && !source->hand_in)
        drop_final_newlines(value, source->kind);
    if (value->arena.failed)
        return problem_set(problem, "out of memory");
    if (source->field) {
        if (!check_field(value, slice_of(source->field), false, problem))
            return false;
        value->text = value_field(value, source->field);
    }
    if ((value->field_count <= 1 || value->text.len) &&
        !check_field(value, SLICE(""), false, problem))
        return false;
    for (size_t i = 0; i < source->field_count; i++) {
        const struct secret_field *field = &source->fields[i];
        bool absent = field->optional && value_field(value, field->name).len == 0;
        if (!absent && !check_field(value, slice_of(field->name), field->in_header, problem))
            return false;
    }
    const struct hand_in_spec *hand_in = source->hand_in;
    return !hand_in || (check_items(value, hand_in->variables, problem) &&
                        check_items(value, hand_in->files, problem));
}

void value_write_fields(const struct secret_value *value, const struct secret_source *source,
                        struct buf *out)
{
    for (size_t i = 0; i < source->field_count; i++) {
        struct slice text = value_field(value, source->fields[i].name);
        buf_add_u32(out, (uint32_t)text.len);
        buf_add(out, text);
    }
}

static void write_items(const struct secret_value *value, struct secret_pairs items,
                        const char *lead, struct buf *out)
{
    for (size_t i = 0; i < items.count; i++) {
        buf_add_text(out, lead);
        buf_add_text(out, items.at[i].name);
        buf_add_byte(out, '\0');
        struct slice rest = slice_of(items.at[i].value), literal, name;
        while (rest.len && secret_template_take(&rest, &literal, &name)) {
            buf_add(out, literal);
            if (name.len)
                buf_add(out, field_text(value, name));
        }
        buf_add_byte(out, '\0');
    }
}

void value_write_hand_in(const struct secret_value *value, const struct hand_in_spec *hand_in,
                         struct buf *out)
{
    write_items(value, hand_in->variables, "e", out);
    write_items(value, hand_in->files, "f" HAND_IN_DIRECTORY, out);
}
