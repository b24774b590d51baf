/* Message tables. A receiver lists the messages (base/channel.h) that it takes, as OpenSSH's
 * monitor does: when each is permitted, and what it must carry. A handler runs only for a message
 * that fits its row, so it can read the row's members without checking them.
 *
 *     static const struct message_row rows[] = {
 *         {"stop", IN_PHASE(RUNNING), on_stop, {{"signal", MEMBER_NUMBER}}},
 *         {"socket", ANY_PHASE, on_socket, .least_fds = 1, .most_fds = 1},
 *         {0},
 *     };
 *
 * Members that a row does not name are ignored, so that a newer sender can add some. */
#pragma once

#include "base/channel.h"
#include "base/problem.h"

enum member_type {
    MEMBER_TEXT,
    MEMBER_NUMBER, /* An integer. */
    MEMBER_AMOUNT, /* An integer that is not negative. */
    MEMBER_FLAG,
    MEMBER_TEXTS, /* A list of texts. */
    MEMBER_OBJECT,
};

enum { MESSAGE_ROW_MEMBERS = 8 };

#define IN_PHASE(phase) (1U << (phase))
#define ANY_PHASE (~0U)

struct message_row {
    const char *type; /* NULL ends the table. */
    unsigned phases;
    void (*handle)(void *owner, struct message *message); /* NULL to accept it and do nothing. */
    struct message_member {
        const char *name;
        enum member_type type;
        bool optional; /* If it is present, it must still have the type. */
    } members[MESSAGE_ROW_MEMBERS];
    size_t least_fds, most_fds;
};

enum dispatch {
    DISPATCH_UNKNOWN, /* No row has its type. */
    DISPATCH_WRONG_PHASE,
    DISPATCH_MALFORMED,
    DISPATCH_HANDLED,
};

/* Calls the handler of the first row that has the message's type and permits the phase, which is
 * below 32. Otherwise says in `problem` what is wrong. The handler may free the owner. */
MUST_USE enum dispatch message_dispatch(const struct message_row *rows, unsigned phase, void *owner,
                                        struct message *message, struct problem *problem);

bool message_flag(const struct message *message, const char *member); /* Or false. */
/* The caller owns the descriptor from now on. -1 if the message has none at that place. */
int message_take_fd(struct message *message, size_t index);
