#include "cli/image_pull.h"

#include "base/clock.h"
#include "base/file.h"
#include "image/format/digest.h"
#include "image/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REDRAW_MS = 100 };
#define FULL_BAR "##############################"
#define ERASE_LINE "\r\033[K"

struct progress_bar {
    bool showing;
    int64_t drawn_ms;
};

static void erase_bar(struct progress_bar *bar)
{
    if (bar->showing)
        fputs(ERASE_LINE, stderr);
    bar->showing = false;
}

static void draw_bar(void *context, const char *stage, uint64_t done, uint64_t total)
{
    struct progress_bar *bar = context;
    int64_t now_ms = clock_ms();
    int width = sizeof FULL_BAR - 1;
    if (done >= total) {
        erase_bar(bar);
    } else if (!bar->showing || now_ms - bar->drawn_ms >= REDRAW_MS) {
        fprintf(stderr, ERASE_LINE "%-11s [%-*.*s] %.1f of %.1f MiB", stage, width,
                (int)(done * (uint64_t)width / total), FULL_BAR, (double)done / MIB,
                (double)total / MIB);
        *bar = (struct progress_bar){true, now_ms};
    }
}

static struct registry_options options_for(const struct transfer_flags *flags,
                                           const struct registry_network *network,
                                           struct progress_bar *bar)
{
    return (struct registry_options){
        .upstream = network->upstream,
        .progress = !flags->quiet && isatty(STDERR_FILENO) ? draw_bar : NULL,
        .context = bar,
        .stored_logins = true,
        .plain_http = flags->plain_http,
    };
}

bool image_command_pull(const char *reference, const struct transfer_flags *flags,
                        struct problem *problem)
{
    AUTO_REGISTRY_NETWORK struct registry_network network = {0};
    if (!registry_network_open(&network, flags->policy, problem))
        return false;
    CLEANUP(erase_bar) struct progress_bar bar = {0};
    struct registry_options options = options_for(flags, &network, &bar);
    return image_pull(reference, (struct image_name){0}, &options, problem);
}

bool image_command_push(const char *name, const char *reference, const struct transfer_flags *flags,
                        struct problem *problem)
{
    AUTO_REGISTRY_NETWORK struct registry_network network = {0};
    if (!registry_network_open(&network, flags->policy, problem))
        return false;
    struct progress_bar bar = {0};
    struct registry_options options = options_for(flags, &network, &bar);
    char digest[DIGEST_BYTES];
    bool done = image_push((struct image_name){name}, reference, &options, digest, problem);
    erase_bar(&bar);
    if (done)
        puts(digest);
    return done;
}

/* In a process of its own, so that no login stays in memory that a sandbox's processes inherit. */
static bool pull_in_child(const char *reference, const struct transfer_flags *flags,
                          struct problem *problem)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return problem_errno(problem, "cannot make a pipe");
    AUTO_CLOSE int from_child = ends[0];
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (image_command_pull(reference, flags, problem))
            _exit(0);
        _exit(fd_write_all(ends[1], slice_of(problem->text)) ? 1 : 2);
    }
    close(ends[1]);
    if (pid < 0)
        return problem_errno(problem, "cannot start a process");
    AUTO_BUF struct buf text = {0};
    bool explained = fd_read_all(from_child, sizeof problem->text, &text) && text.len;
    int status;
    return (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid && status == 0) ||
           problem_set(problem, "%s", explained ? buf_text(&text) : "the pull was killed");
}

struct id_search {
    struct slice digits;
    char *name;
};

static void match_id(void *context, const struct image *image)
{
    struct id_search *search = context;
    if (!search->name && slice_starts(slice_of(digest_hex(image->id)), search->digits))
        search->name = must_have(strdup(image->name));
}

char *image_name_of_id(const char *word)
{
    struct id_search search = {slice_of(word)};
    struct problem ignored;
    if (search.digits.len < IMAGE_SHORT_ID_DIGITS || word[strspn(word, "0123456789abcdef")] ||
        image_exists((struct image_name){word}))
        return NULL;
    UNUSED bool listed = image_list(NULL, false, match_id, &search, &ignored);
    return search.name;
}

bool image_ensure_pulled(const char *reference, const struct policy *policy, bool quiet,
                         struct problem *problem)
{
    if (image_exists((struct image_name){reference}))
        return true;
    if (!quiet)
        say("pulling %s", reference);
    return pull_in_child(reference, &(struct transfer_flags){policy, quiet}, problem);
}
