#include "cli/command.h"

#include "base/buf.h"
#include "base/problem.h"

enum { HELP_COLUMN = 26 };

const char *argument(const struct arguments *arguments, const char *flag_name)
{
    for (size_t i = arguments->flag_count; i-- > 0;)
        if (strcmp(arguments->flags[i].flag->name, flag_name) == 0)
            return arguments->flags[i].value;
    return NULL;
}

int usage_error(const struct command *command, const char *format, ...)
{
    AUTO_BUF struct buf text = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&text, format, values);
    va_end(values);
    say("%s; see `yett %s --help`", buf_text(&text), command->name);
    return command->wraps_command ? EXIT_OWN_FAILURE : EXIT_BAD_INPUT;
}

static void print_flag(const struct flag *flag)
{
    int width = printf("  ");
    if (flag->letter)
        width += printf("-%c, ", flag->letter);
    width += printf("--%s%s%s", flag->name, flag->value ? " " : "", flag->value ? flag->value : "");
    if (width > HELP_COLUMN - 2) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", flag->help);
}

static int print_help(const struct command *command)
{
    printf("Usage: yett %s %s\n\n%s\n\nOptions:\n", command->name,
           command->usage ? command->usage : "", command->summary ? command->summary : "");
    for (const struct flag *flag = command->flags; flag && flag->name; flag++)
        print_flag(flag);
    print_flag(&(struct flag){.name = "help", .letter = 'h', .help = "Show this help"});
    printf("\n%.*s\n", SLICE_ARG(slice_trim(slice_of(command->details))));
    return EXIT_SUCCESS;
}

static const struct flag *find_flag(const struct command *command, struct slice written)
{
    bool is_long = slice_take_prefix(&written, SLICE("--"));
    for (const struct flag *flag = command->flags; flag && flag->name; flag++)
        if (is_long ? slice_equal(written, slice_of(flag->name))
                    : written.len == 2 && written.at[1] == flag->letter)
            return flag;
    return NULL;
}

/* Takes the flag at **argv, and its value. Returns as arguments_parse does. */
static int take_flag(char ***argv, struct arguments *arguments)
{
    const struct command *command = arguments->command;
    const char *equals = strchr(**argv, '=');
    struct slice rest = slice_of(**argv), written = slice_take_item(&rest, '=');
    if (slice_equal(written, SLICE("--help")) || slice_equal(written, SLICE("-h")))
        return print_help(command);
    const struct flag *flag = find_flag(command, written);
    if (!flag && command->leading_words && arguments->word_count)
        return usage_error(command, "there is no option %.*s; if it is for %s, put -- before it",
                           SLICE_ARG(written), arguments->words[0]);
    if (!flag)
        return usage_error(command, "there is no option %.*s", SLICE_ARG(written));
    if (!flag->value && equals)
        return usage_error(command, "--%s takes no value", flag->name);
    if (flag->value && !flag->repeats && argument(arguments, flag->name))
        return usage_error(command, "--%s is given twice; keep one", flag->name);
    const char *value = equals ? equals + 1 : "";
    if (flag->value && !equals) {
        value = *++*argv;
        if (!value || strcmp(value, "--") == 0)
            return usage_error(command, "--%s needs a value: %s", flag->name, flag->value);
    }
    arguments->flags[arguments->flag_count++] = (struct given_flag){flag, value};
    return -1;
}

int arguments_parse(const struct command *command, char **argv, struct arguments *arguments)
{
    size_t count = 0;
    while (argv[count])
        count++;
    *arguments = (struct arguments){.command = command,
                                    .flags = must_calloc(count, sizeof *arguments->flags),
                                    .words = must_calloc(count + 1, sizeof *arguments->words)};
    for (bool flags_ended = false; *argv; argv++) {
        if (flags_ended || (*argv)[0] != '-' || !(*argv)[1]) {
            arguments->words[arguments->word_count++] = *argv;
            flags_ended |= command->wraps_command && arguments->word_count > command->leading_words;
        } else if (strcmp(*argv, "--") == 0) {
            flags_ended = true;
        } else {
            int status = take_flag(&argv, arguments);
            if (status >= 0)
                return status;
        }
    }
    return -1;
}

void arguments_free(struct arguments *arguments)
{
    free(arguments->flags);
    free(arguments->words);
}
