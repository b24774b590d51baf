/* The supervisor's side of the standard streams and of job control. A command on a terminal stays
 * in the caller's process group, so keys and resizes reach it with no relay in between. */
#pragma once

#include "sandbox/plan.h"

struct terminal {
    int fd;         /* -1 without one. */
    bool regrouped; /* It is to get back this group and this mode. */
    gid_t group;
    mode_t mode;
    bool was_foremost; /* The caller's group had the terminal at the start. */
};

/* Once the init has the standard streams: lets go of input and output, so that their other ends
 * see the command close them. Does nothing unless the command inherits them. */
struct terminal terminal_hand_over(const struct plan *);
/* A shell in the sandbox takes the terminal, and cannot name the group to give it back to. */
void terminal_take_back(struct terminal *);

/* Stops the supervisor as the command was stopped, for the caller to see. Returns when continued.
 */
void terminal_stop_with(int signal);
