/* Connects to whichever of a host's addresses answers first (RFC 8305). The families take turns;
 * the next attempt starts when one fails or has been slow, and the slow ones go on. */
#pragma once

#include "base/quota.h"
#include "dns/resolver.h"

enum { RACE_STAGGER_MS = 250 };

struct race_attempt {
    struct race *race;
    struct endpoint to;
    int fd;
    struct watch watch;
};

/* With the winner's descriptor, which the callee owns, or with -1 and the most telling errno. The
 * race is over by then, and the callee may free it. */
typedef void race_callback(void *owner, int fd, const struct endpoint *to, int error);

struct race {
    struct loop *loop;
    struct quota *quota; /* Charged for each attempt while it runs. If it allows none: EDQUOT. */
    struct race_attempt attempts[LOOKUP_ADDRESSES];
    size_t count, started, running;
    size_t worst; /* The attempt that `error` belongs to. */
    int error;
    struct timer stagger;
    struct task first;
    race_callback *done;
    void *owner;
};

/* `race` is zeroed but for `quota`, and there is at least one address. Calls back from the loop. */
void race_start(struct race *race, struct loop *loop, const struct address *addresses, size_t count,
                uint16_t port, race_callback *done, void *owner);
void race_cancel(struct race *race); /* Harmless on a zeroed or finished one. */
