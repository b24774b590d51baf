/* What the files of api/inside/ keep for one guest. It is made on the first request. */
#pragma once

#include "api/sandboxes/sandbox.h"

struct inside {
    struct api_sandbox *sandbox;

    struct link processes;
    size_t process_count;
    /* An earlier run of the service may have left processes. Calls that name one wait for them. */
    enum { ADOPTION_NOT_BEGUN, ADOPTION_RUNNING, ADOPTION_DONE } adoption;
    struct link awaiting_adoption;

    struct link watchers;
    size_t watcher_count;

    struct interpreter_start *interpreter_start; /* While it starts. */
};

void processes_free(struct inside *);
void watchers_free(struct inside *);
void interpreter_free(struct inside *);

void download_serve(struct api_request *);
void upload_serve(struct api_request *);
void port_serve(struct api_request *);

/* Starts the code interpreter, or joins those who wait for it. `wait` is called from the loop. */
MUST_USE bool interpreter_start(struct inside *, struct api_wait *wait, struct problem *);
