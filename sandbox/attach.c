#include "sandbox/attach.h"

#include "base/clock.h"

#include <sys/socket.h>

void attach_request(int control, const char *id, const char *policy, uint64_t bandwidth)
{
    json_t *json = json_pack("{ss ss ss sI}", "type", "attach", "id", id, "policy", policy,
                             "bandwidth", (json_int_t)bandwidth);
    if (!message_send(control, (struct message){.json = json}))
        shutdown(control, SHUT_WR);
}

bool attach_end(int control, struct problem *problem)
{
    if (!message_send(control, (struct message){.json = json_pack("{ss}", "type", "detach")}))
        return problem_set(problem, "the gateway is gone, so the record may lack its end");
    AUTO_BUF struct buf storage = {.sensitive = true};
    int64_t deadline = clock_ms() + ATTACH_DETACH_MS;
    struct message message;
    /* `attached` may still be on its way, if the launch failed early. */
    while (message_receive(control, (int)GREATER(deadline - clock_ms(), 0), &storage, &message)) {
        bool done = message_is(&message, "detached");
        message_release(&message);
        if (done)
            return true;
    }
    return problem_set(problem, "the gateway did not confirm that the sandbox has ended");
}
