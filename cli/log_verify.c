#include "cli/log_verify.h"

#include "audit/read/verify.h"
#include "base/encoding.h"
#include "cli/record.h"

static int verify(const struct verify_request *request)
{
    struct problem finding;
    AUTO_BUF struct buf notes = {0}, line = {0};
    enum verify_outcome outcome = audit_verify(request, &finding, &notes);
    if (outcome == VERIFY_UNREADABLE) {
        say("%s", finding.text);
        return outcome;
    }
    terminal_escape(&line, slice_of(finding.text));
    if (printf("%s\n%s", buf_text(&line), buf_text(&notes)) >= 0 && fflush(stdout) == 0)
        return outcome;
    say("cannot write to standard output");
    return EXIT_OWN_FAILURE;
}

/* Returns 0, or the status to exit with. */
static int read_flags(const struct arguments *arguments, struct chain_key *keys, size_t *count)
{
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct given_flag *given = &arguments->flags[i];
        const char *name = given->flag->name;
        struct problem problem;
        if (strcmp(name, "verify") == 0 || strcmp(name, "run") == 0)
            continue;
        if (strcmp(name, "key") != 0)
            return usage_error(arguments->command,
                               "--verify checks the whole record, so it takes no --%s", name);
        if (!chain_key_read(given->value, KEY_TO_VERIFY, &keys[(*count)++], &problem)) {
            say("%s", problem.text);
            return EXIT_BAD_INPUT;
        }
    }
    return 0;
}

int log_verify(const struct arguments *arguments)
{
    AUTO_FREE struct chain_key *keys = must_calloc(arguments->flag_count, sizeof *keys);
    struct verify_request request = {(const char *const *)arguments->words, arguments->word_count,
                                     keys};
    int status = read_flags(arguments, keys, &request.key_count);
    AUTO_FREE char *found = NULL;
    if (!status && (request.path_count <= 1 || argument(arguments, "run"))) {
        found = record_path(arguments);
        request.paths = (const char *const *)&found;
        request.path_count = 1;
        status = found ? 0 : EXIT_BAD_INPUT;
    }
    if (!status)
        status = verify(&request);
    for (size_t i = 0; i < request.key_count; i++)
        chain_key_release(&keys[i]);
    return status;
}
