/* `yett run --detach`. The caller's process waits until the new supervisor has started the command
 * or has failed, and shows what it said meanwhile. From then on only a file has that. */
#include "base/file.h"
#include "image/image.h"
#include "sandbox/descriptors.h"
#include "sandbox/supervisor/state.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static bool check_id_is_free(const char *id, struct problem *problem)
{
    CLEANUP(registry_entry_free) struct registry_entry other;
    if (!registry_find(&other, id, problem) || !other.alive ||
        strcmp(registry_text(&other, "id"), id) != 0)
        return true;
    return problem_set(
        problem, "a sandbox named %s is running; choose another --id, or `yett stop %s`", id, id);
}

static void become_supervisor(struct supervisor *s, int messages, int starter)
{
    setsid();
    dup2(messages, STDERR_FILENO);
    descriptors_drop_input_and_output();
    int kept[] = {starter, s->entry.file, s->control.listener,
                  s->plan.image ? s->plan.image->lock : -1};
    descriptors_close_others(kept, COUNT_OF(kept));
    s->starter = starter;
    registry_update(&s->entry, json_pack("{si}", "pid", getpid()));
}

static int await_start(struct supervisor *s, pid_t supervisor, int starter)
{
    ssize_t got;
    while ((got = read(starter, &(char){0}, 1)) < 0 && errno == EINTR)
        continue;
    int status = 0;
    if (got != 1)
        waitpid(supervisor, &status, 0);
    output_show_messages(&s->entry);
    if (got == 1) {
        puts(s->plan.id);
        return EXIT_SUCCESS;
    }
    if (WIFEXITED(status) && WEXITSTATUS(status))
        return WEXITSTATUS(status);
    say("the sandbox's supervisor ended before the command had started");
    return STATUS_OWN_FAILURE;
}

static int fail(const struct problem *problem)
{
    say("%s", problem->text);
    return STATUS_OWN_FAILURE;
}

int detach_supervisor(struct supervisor *s)
{
    struct problem problem;
    if (!check_id_is_free(s->plan.id, &problem) || !listing_create(s, &problem))
        return fail(&problem);
    int ends[2], messages = output_open_messages(&s->entry);
    fflush(NULL);
    pid_t supervisor =
        messages >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork()
                                                                                       : -1;
    if (supervisor < 0) {
        problem_errno(&problem, "cannot start the sandbox's supervisor");
        return fail(&problem);
    }
    if (supervisor == 0) {
        become_supervisor(s, messages, ends[1]);
        return -1;
    }
    close(messages);
    close(ends[1]);
    /* The socket is the supervisor's to remove. */
    free(s->control.path);
    s->control.path = NULL;
    AUTO_CLOSE int starter = ends[0];
    return await_start(s, supervisor, starter);
}

void detach_release_starter(struct supervisor *s)
{
    if (s->starter >= 0)
        send(s->starter, "", 1, MSG_NOSIGNAL);
    close_descriptor(&s->starter);
}
