/* The requests of watched sandboxes that wait for a person's answer. */
#pragma once

#include "cli/watch/watched.h"

enum { QUESTIONS_SHOWN = 100 };

enum watch_answer { ANSWER_ONCE, ANSWER_RUN, ANSWER_ALWAYS, ANSWER_NO, ANSWER_COUNT };

extern const struct answer_words {
    const char *name, *label;
    char key;
} answers[ANSWER_COUNT];

/* Its pointers last until the next watched_poll. */
struct question {
    const struct watched_sandbox *sandbox;
    const char *id;
    char *request;    /* The method and the URL. */
    const char *rule; /* What "run" and "always" would add, or "". */
    struct host host;
    int64_t count, expires_ms, seconds_left;
    bool offered[ANSWER_COUNT];
};

/* A zeroed one is empty. */
struct questions {
    struct question at[QUESTIONS_SHOWN]; /* Those with the least time left, and those first. */
    size_t count, total;
};

void questions_refresh(struct questions *, const struct watched *);
void questions_free(struct questions *);

enum watch_answer answer_named(struct slice name); /* ANSWER_COUNT if there is none. */
MUST_USE bool question_answer(const struct watched_sandbox *, const char *id, enum watch_answer,
                              struct problem *);
