#include "base/dispatch.h"

static const char *const type_names[] = {
    [MEMBER_TEXT] = "a text",
    [MEMBER_NUMBER] = "an integer",
    [MEMBER_AMOUNT] = "an integer that is not negative",
    [MEMBER_FLAG] = "true or false",
    [MEMBER_TEXTS] = "a list of texts",
    [MEMBER_OBJECT] = "an object",
};

static bool is_list_of_texts(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static bool has_type(const json_t *value, enum member_type type)
{
    switch (type) {
    case MEMBER_TEXT:
        return json_is_string(value);
    case MEMBER_NUMBER:
        return json_is_integer(value);
    case MEMBER_AMOUNT:
        return json_is_integer(value) && json_integer_value(value) >= 0;
    case MEMBER_FLAG:
        return json_is_boolean(value);
    case MEMBER_TEXTS:
        return is_list_of_texts(value);
    case MEMBER_OBJECT:
        return json_is_object(value);
    }
    return false;
}

static bool fits(const struct message_row *row, const struct message *message,
                 struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(row->members) && row->members[i].name; i++) {
        const struct message_member *member = &row->members[i];
        const json_t *value = json_object_get(message->json, member->name);
        if (value ? !has_type(value, member->type) : !member->optional)
            return problem_set(problem, "the message `%s` needs `%s`, as %s", row->type,
                               member->name, type_names[member->type]);
    }
    if (message->fd_count < row->least_fds)
        return problem_set(problem,
                           "the message `%s` came without its file descriptors; the limit on open "
                           "files may be too low",
                           row->type);
    return message->fd_count <= row->most_fds ||
           problem_set(problem, "the message `%s` came with too many file descriptors", row->type);
}

enum dispatch message_dispatch(const struct message_row *rows, unsigned phase, void *owner,
                               struct message *message, struct problem *problem)
{
    const char *type = message_text(message, "type");
    bool known = false;
    for (const struct message_row *row = rows; row->type; row++) {
        if (strcmp(row->type, type) != 0)
            continue;
        known = true;
        if (!(row->phases & IN_PHASE(phase)))
            continue;
        if (!fits(row, message, problem))
            return DISPATCH_MALFORMED;
        if (row->handle)
            row->handle(owner, message);
        return DISPATCH_HANDLED;
    }
    problem_set(problem, "the message `%.64s` is %s", type, known ? "not expected now" : "unknown");
    return known ? DISPATCH_WRONG_PHASE : DISPATCH_UNKNOWN;
}

bool message_flag(const struct message *message, const char *member)
{
    return json_is_true(json_object_get(message->json, member));
}

int message_take_fd(struct message *message, size_t index)
{
    if (index >= message->fd_count)
        return -1;
    int fd = message->fds[index];
    message->fds[index] = -1;
    return fd;
}
