#include "tenant/revoked_tokens.h"

#include "base/clock.h"
#include "base/table.h"
#include "tenant/revoked_file.h"
#include "tenant/token.h"

#include <pthread.h>
#include <stdatomic.h>

struct revoked_tokens {
    pthread_mutex_t lock;
    struct table by_id;
    atomic_bool unread;
};

struct revocation {
    struct table_entry entry;
    int64_t wall_ms, added_ms;
    char id[];
};

struct revoked_tokens *revoked_tokens_new(void)
{
    struct revoked_tokens *set = must_calloc(1, sizeof *set);
    pthread_mutex_init(&set->lock, NULL);
    return set;
}

void revoked_tokens_free(struct revoked_tokens *set)
{
    revoked_tokens_forget_old(set, INT64_MAX, INT64_MAX);
    table_free(&set->by_id);
    pthread_mutex_destroy(&set->lock);
    free(set);
}

static struct revocation *find(struct revoked_tokens *set, struct slice id)
{
    struct table_entry *entry = table_find(&set->by_id, id);
    return entry ? CONTAINER_OF(entry, struct revocation, entry) : NULL;
}

bool revoked_tokens_add(struct revoked_tokens *set, struct slice id, int64_t revoked_wall_ms)
{
    if (!token_id_valid(id))
        return false;
    pthread_mutex_lock(&set->lock);
    struct revocation *revocation = find(set, id);
    if (!revocation) {
        revocation = must_calloc(1, sizeof *revocation + id.len);
        memcpy(revocation->id, id.at, id.len);
        if (!table_add(&set->by_id, &revocation->entry, (struct slice){revocation->id, id.len}))
            must_have(NULL);
    }
    bool changed = revoked_wall_ms > revocation->wall_ms;
    if (changed) {
        revocation->wall_ms = revoked_wall_ms;
        revocation->added_ms = clock_ms();
    }
    pthread_mutex_unlock(&set->lock);
    return changed;
}

bool revoked_tokens_add_lines(struct revoked_tokens *set, struct slice lines)
{
    bool changed = false;
    while (lines.len) {
        struct slice id;
        int64_t wall_ms;
        if (revocation_line_parse(slice_take_item(&lines, '\n'), &id, &wall_ms))
            changed |= revoked_tokens_add(set, id, wall_ms);
    }
    return changed;
}

bool revoked_tokens_cover(struct revoked_tokens *set, struct slice id, int64_t issued_wall_ms)
{
    pthread_mutex_lock(&set->lock);
    const struct revocation *revocation = find(set, id);
    bool covered = revocation && issued_wall_ms <= revocation->wall_ms;
    pthread_mutex_unlock(&set->lock);
    return covered;
}

void revoked_tokens_forget_old(struct revoked_tokens *set, int64_t now_ms, int64_t wall_ms)
{
    pthread_mutex_lock(&set->lock);
    for (struct table_entry *entry = table_next(&set->by_id, NULL), *next; entry; entry = next) {
        next = table_next(&set->by_id, entry);
        struct revocation *revocation = CONTAINER_OF(entry, struct revocation, entry);
        if (wall_ms == INT64_MAX || (revocation->wall_ms < wall_ms - TOKEN_REMEMBER_MS &&
                                     revocation->added_ms < now_ms - TOKEN_REMEMBER_MS)) {
            table_remove(&set->by_id, entry);
            free(revocation);
        }
    }
    pthread_mutex_unlock(&set->lock);
}

void revoked_tokens_set_unread(struct revoked_tokens *set, bool unread)
{
    set->unread = unread;
}

bool revoked_tokens_unread(const struct revoked_tokens *set)
{
    return set->unread;
}
