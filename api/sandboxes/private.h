/* What the files of this folder call in each other. */
#pragma once

#include "api/http/members.h"
#include "api/sandboxes/record.h"
#include "api/sandboxes/template.h"

/* sandbox.c */
/* Takes the record, and gives it an id if it has none. */
struct api_sandbox *sandbox_new(struct api *, json_t *record, enum api_sandbox_state);
void sandbox_set_state(struct api_sandbox *, enum api_sandbox_state);
void sandbox_give_to(struct api_sandbox *, struct api_key *); /* Callers can name it from now on. */
void sandbox_connect_supervisor(struct api_sandbox *, int fd);
/* Lets go of the supervisor, and goes on as if that had ended. `why` may be NULL. */
void sandbox_lose_supervisor(struct api_sandbox *, const char *why);
void sandbox_take_ready(struct api_sandbox *, struct message *ready);

/* start.c */
void start_launch(struct api_sandbox *);
/* The guest is open. A restored one runs the processes that its image had saved. */
void start_on_ready(struct api_sandbox *, bool restored);
void start_claim(struct api_sandbox *);

/* pool.c */
struct api_sandbox *pool_take(struct api_template *); /* Or NULL. */
json_t *pool_launch(const struct api_template *);     /* From its snapshot, if it has one. */
void pool_on_ready(struct api_sandbox *);
void pool_on_lost(struct api_sandbox *, const char *why);
