#include "base/list.h"

struct link *list_pop(struct link *head)
{
    struct link *first = list_first(head);
    if (first)
        list_remove(first);
    return first;
}

void list_move_all(struct link *to, struct link *from)
{
    for (struct link *link; (link = list_pop(from));)
        list_append(to, link);
}
