/* What a build's steps mean. Each becomes one shell command in the build's sandbox, so that nothing
 * on the host reads a caller's paths, variables or archives. A step is the API's TemplateStep. */
#pragma once

#include "api/sandboxes/api.h"
#include "guest/protocol.h"

enum { BUILD_MOST_STEPS = 500, STEP_RESULT_BYTES = 256 * KIB, BUILD_VARIABLES_BYTES = MIB };

struct step_command {
    struct buf arguments; /* A list, as in guest/protocol.h. */
    const char *user;     /* Borrowed from the step or the launch. NULL is the launch's. */
    int input;            /* A file for its standard input, or -1. */
    bool has_result;      /* Its standard output is for step_apply, not for the log. */
};

/* Its members' types must have been checked. */
MUST_USE bool step_check(const struct api *, const struct api_key *, const json_t *step,
                         struct problem *);
/* The step that every build begins with. It finds the user and the working directory. */
json_t *step_first(void);
void step_describe(const json_t *step, struct buf *out);

/* `launch` has what earlier steps have set. The command needs freeing even after a failure. */
MUST_USE bool step_prepare(const struct api *, const struct api_key *, const json_t *step,
                           const json_t *launch, bool has_root, struct step_command *,
                           struct problem *);
void step_command_free(struct step_command *);
/* After its command has succeeded. */
MUST_USE bool step_apply(const json_t *step, struct slice result, json_t *launch, struct problem *);

/* For a launch's `start`, and its `ready`. */
json_t *step_shell_words(const char *command);
json_t *step_ready_words(const char *command);
