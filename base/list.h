/* An intrusive, doubly linked ring. A zeroed head is an empty list; a zeroed link is in none. */
#pragma once

#include "base/common.h"

struct link {
    struct link *next, *previous;
};

static inline bool list_empty(const struct link *head)
{
    return !head->next || head->next == head;
}

static inline bool list_linked(const struct link *link)
{
    return link->next != NULL;
}

static inline void list_append(struct link *head, struct link *link)
{
    INVARIANT(!list_linked(link));
    if (!head->next)
        head->next = head->previous = head;
    link->next = head;
    link->previous = head->previous;
    head->previous->next = link;
    head->previous = link;
}

/* Harmless on a link that is in no list. */
static inline void list_remove(struct link *link)
{
    if (!list_linked(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->next = link->previous = NULL;
}

static inline struct link *list_first(const struct link *head)
{
    return list_empty(head) ? NULL : head->next;
}

static inline struct link *list_last(const struct link *head)
{
    return list_empty(head) ? NULL : head->previous;
}

/* Removes and returns the first link, or NULL. The way to walk a list that callbacks may change. */
struct link *list_pop(struct link *head);
/* Moves all of `from` to the end of `to`, in order. */
void list_move_all(struct link *to, struct link *from);

/* The body may remove `link`, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `link_` is declared here.
#define LIST_EACH(link_, head)                                                                     \
    for (struct link *link_ = list_first(head), *following_ = link_ ? link_->next : NULL;          \
         link_ && link_ != (head); link_ = following_, following_ = link_->next)
// NOLINTEND(bugprone-macro-parentheses)
