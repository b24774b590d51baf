#include "api/sandboxes/api.h"

#include <sys/socket.h>
#include <unistd.h>

const int32_t api_create_bounds_ms[HISTOGRAM_BUCKETS] = {2,   5,   10,   25,   50,    100,
                                                         250, 500, 1000, 2500, 10000, 60000};

int api_order_process(struct api *api, json_t *order, struct problem *problem)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        problem_errno(problem, "cannot make a channel to a new process");
        json_decref(order);
        return -1;
    }
    channel_send(api->launcher, (struct message){order, .fds = {ends[1]}, .fd_count = 1});
    close(ends[1]);
    return ends[0];
}
