#include "sandbox/fs/account.h"

static bool take_id(struct slice *line, const struct id_range *range, uint32_t *id)
{
    uint64_t number;
    bool mapped = slice_to_u64(slice_take_item(line, ':'), &number) && number < range->count;
    *id = mapped ? (uint32_t)number : 0;
    return mapped;
}

void account_find(const struct plan *plan, struct slice passwd, struct account *account)
{
    const struct id_map *map = &plan->user.map;
    struct slice spec = slice_of(plan->user_name), wanted = slice_take_item(&spec, ':');
    *account = (struct account){.home = "/"};
    bool by_number = take_id(&(struct slice){wanted.at, wanted.len}, &map->users, &account->uid);
    while (passwd.len) {
        struct slice line = slice_take_item(&passwd, '\n'), name = slice_take_item(&line, ':');
        slice_take_item(&line, ':');
        uint32_t uid;
        if (!take_id(&line, &map->users, &uid) ||
            !(by_number ? uid == account->uid : slice_equal(name, wanted)))
            continue;
        account->uid = uid;
        take_id(&line, &map->groups, &account->gid);
        slice_take_item(&line, ':');
        struct slice home = slice_take_item(&line, ':');
        if (slice_starts(home, SLICE("/")) && home.len < sizeof account->home)
            snprintf(account->home, sizeof account->home, "%.*s", SLICE_ARG(home));
        return;
    }
}
