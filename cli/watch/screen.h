/* What `yett watch` draws on a terminal. No text of a sandbox's can move the cursor, or take more
 * lines than it is given. */
#pragma once

#include "cli/watch/questions.h"

enum { SCREEN_EVENTS = 200 };

/* Zeroed but for the first three. */
struct screen {
    const struct watched *watched;
    bool colour;
    size_t width, height;
    struct buf events[SCREEN_EVENTS]; /* A ring of the latest lines. */
    size_t event_count;
    struct problem message; /* What came of the last key. */
};

/* Keeps the event's line, if it is worth one. The owner is the screen. */
void screen_add_event(void *owner, const struct audit_event *event);
/* Appends a whole frame. False if there is no room to show the chosen question. */
bool screen_draw(const struct screen *, const struct questions *, size_t chosen, struct buf *out);
void screen_free(struct screen *);
