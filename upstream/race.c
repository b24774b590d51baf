#include "upstream/race.h"

#include "base/net.h"

#include <errno.h>

static void stop_attempt(struct race_attempt *attempt)
{
    watch_want(&attempt->watch, 0);
    quota_give_back(attempt->race->quota, attempt->fd >= 0);
    close_descriptor(&attempt->fd);
}

void race_cancel(struct race *race)
{
    task_cancel(&race->first);
    timer_stop(&race->stagger);
    for (size_t i = 0; i < race->started; i++)
        stop_attempt(&race->attempts[i]);
}

/* On a machine with one family, the other's failure says nothing about the origin. */
static bool lacks_family(int error)
{
    return error == ENETUNREACH || error == EAFNOSUPPORT || error == EADDRNOTAVAIL;
}

static void fail_attempt(struct race_attempt *attempt, int error)
{
    struct race *race = attempt->race;
    stop_attempt(attempt);
    race->running--;
    if (!race->error || (lacks_family(race->error) && !lacks_family(error))) {
        race->error = error;
        race->worst = (size_t)(attempt - race->attempts);
    }
}

static void start_next(void *owner);

static void on_writable(void *owner, short ready UNUSED)
{
    struct race_attempt *attempt = owner;
    struct race *race = attempt->race;
    int error = net_error(attempt->fd);
    if (error) {
        fail_attempt(attempt, error);
        start_next(race);
        return;
    }
    int fd = attempt->fd;
    struct endpoint to = attempt->to;
    attempt->fd = -1;
    quota_give_back(race->quota, 1);
    race_cancel(race);
    race->done(race->owner, fd, &to, 0);
}

static void start_next(void *owner)
{
    struct race *race = owner;
    while (race->started < race->count) {
        struct race_attempt *attempt = &race->attempts[race->started++];
        race->running++;
        if (!quota_allows(race->quota, QUOTA_ORIGIN)) {
            fail_attempt(attempt, EDQUOT);
            continue;
        }
        attempt->fd = net_connect(&attempt->to);
        if (attempt->fd < 0) {
            fail_attempt(attempt, errno);
            continue;
        }
        quota_charge(race->quota, 1);
        watch_init(&attempt->watch, race->loop, attempt->fd, on_writable, attempt);
        if (!watch_want(&attempt->watch, EV_WRITE)) {
            fail_attempt(attempt, ENOMEM);
            continue;
        }
        if (race->started < race->count)
            timer_start(&race->stagger, RACE_STAGGER_MS);
        return;
    }
    if (race->running)
        return;
    struct endpoint to = race->attempts[race->worst].to;
    race_cancel(race);
    race->done(race->owner, -1, &to, race->error);
}

/* The next address of the family at or after `*from`, or NULL. */
static const struct address *next_of_family(const struct address *addresses, size_t count, bool v4,
                                            size_t *from)
{
    while (*from < count)
        if (address_is_v4(&addresses[(*from)++]) == v4)
            return &addresses[*from - 1];
    return NULL;
}

void race_start(struct race *race, struct loop *loop, const struct address *addresses, size_t count,
                uint16_t port, race_callback *done, void *owner)
{
    INVARIANT(count > 0 && count <= LOOKUP_ADDRESSES);
    size_t cursors[2] = {0, 0};
    for (bool v4 = true; race->count < count; v4 = !v4) {
        const struct address *next = next_of_family(addresses, count, v4, &cursors[v4]);
        if (next)
            race->attempts[race->count++] =
                (struct race_attempt){.race = race, .to = {*next, port}, .fd = -1};
    }
    race->loop = loop;
    race->done = done;
    race->owner = owner;
    timer_init(&race->stagger, loop, start_next, race);
    task_schedule(loop, &race->first, start_next, race);
}
