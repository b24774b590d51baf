#include "base/list.h"

struct link *list_pop(struct link *head)
{
    struct link *first = list_first(head);
    if (first)
        list_remove(first);
    return first;
}
