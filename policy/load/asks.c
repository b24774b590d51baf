#include "policy/load/asks.h"

/* As denies first, since a deny takes exactly the keys that an ask does. */
static bool read_list(struct loader *loader, const struct node *node, struct owned_asks *owned)
{
    struct rule_list denies = {loader, &owned->matching_rules, ROLE_DENY};
    struct rule_list allows = {loader, &owned->permitting_rules, ROLE_ALLOW};
    const struct rule *const *rules = NULL;
    size_t count = 0;
    if (!rule_list_read(&denies, node, &rules, &count))
        return false;
    buf_add(&owned->list, (struct slice){(const char *)rules, count * sizeof *rules});
    return (!owned->list.failed || reader_out_of_memory(loader->reader)) &&
           rule_list_read(&allows, node, &rules, &count);
}

bool asks_read(struct loader *loader, const struct node *inherited, const struct node *own,
               struct owned_asks *owned, struct ruleset *ruleset)
{
    if (!read_list(loader, inherited, owned) || !read_list(loader, own, owned))
        return false;
    owned->matching = (struct ruleset){"", ruleset->policy, .matcher = &owned->matching_rules};
    owned->permitting = (struct ruleset){"", ruleset->policy, .matcher = &owned->permitting_rules};
    const struct rule *const *rules = (const void *)buf_slice(&owned->list).at;
    owned->asks =
        (struct asks){&owned->matching, &owned->permitting, rules, owned->list.len / sizeof *rules};
    ruleset->asks = owned->asks.count ? &owned->asks : NULL;
    return true;
}

void asks_free(struct owned_asks *owned)
{
    matcher_free(&owned->matching_rules);
    matcher_free(&owned->permitting_rules);
    buf_free(&owned->list);
}
