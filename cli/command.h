/* A subcommand. cli/cmd_NAME.c defines `const struct command command_NAME`, and the build lists it.
 */
#pragma once

#include "base/common.h"

enum { EXIT_BAD_INPUT = 2, EXIT_OWN_FAILURE = 125 };

struct flag {
    const char *name;  /* Without the dashes. */
    const char *value; /* What --help calls its value, or NULL if it takes none. */
    const char *help;
    char letter; /* A short form, or 0. */
    bool repeats;
};

struct given_flag {
    const struct flag *flag;
    const char *value; /* "" for a flag that takes none. */
};

struct arguments {
    const struct command *command;
    struct given_flag *flags; /* In the order given. */
    size_t flag_count;
    char **words; /* What is no flag, and all after "--". Ends with NULL. */
    size_t word_count;
};

struct command {
    const char *name;
    const char *summary;      /* One line. NULL hides the command. */
    const char *usage;        /* What follows "yett NAME". */
    const char *details;      /* Paragraphs for --help, ending with examples. */
    const struct flag *flags; /* Ends with a NULL name; may be NULL. */
    /* The first word ends the flags, and bad usage exits 125 so that it is not taken for the
     * wrapped command's own status. */
    bool wraps_command;
    size_t leading_words; /* With wraps_command: so many words do not end the flags. */
    int (*run)(const struct arguments *arguments);
};

const char *argument(const struct arguments *arguments, const char *flag_name); /* Or NULL. */
/* Says what is wrong and where the help is, and returns the status to exit with. */
int usage_error(const struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);

/* Returns -1 if the command should run, else the status to exit with (help, or bad usage). */
int arguments_parse(const struct command *command, char **argv, struct arguments *arguments);
void arguments_free(struct arguments *arguments);
