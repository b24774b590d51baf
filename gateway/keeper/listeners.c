#include "base/net.h"
#include "gateway/keeper/state.h"

struct listener_group {
    const char *name;
    enum socket_kind kind;
    const struct listen_specs *specs;
};

enum { LISTENER_GROUPS = 4 };

static struct listener_group group_of(const struct gateway_spec *gateway, size_t index)
{
    const struct listener_group groups[LISTENER_GROUPS] = {
        {"proxy", SOCKET_PROXY, &gateway->listen.proxy},
        {"transparent", SOCKET_TRANSPARENT, &gateway->listen.transparent},
        {"dns", SOCKET_DNS, &gateway->listen.dns},
        {"admin", SOCKET_ADMIN, &gateway->listen.admin},
    };
    return groups[index];
}

/* A port of 0 is replaced with the one that the kernel chose. */
static bool open_socket(struct keeper *keeper, struct listener_group group, size_t index, int type,
                        struct endpoint *at, struct problem *problem)
{
    int fd = net_listen(at, type, problem);
    if (fd >= 0 && !net_local_endpoint(fd, at)) {
        problem_errno(problem, "cannot read a listener's address");
        close_descriptor(&fd);
    }
    if (fd < 0)
        return problem_prefix(problem, "`gateway.listen.%s`", group.name);
    worker_process_listen(keeper, fd, group.kind, index, 0);
    return true;
}

/* A connection takes two descriptors. */
static void warn_if_one_can_take_most(const struct gateway_spec *gateway)
{
    unsigned room = (unsigned)acceptor_first_reserved() / 2;
    if ((gateway_has_identity(gateway) || gateway->listen.control.path) &&
        gateway->limits.connections >= room)
        say("warning: the limit on open files has room for %u connections, and one sandbox may "
            "take most of them; raise it, or lower `gateway.limits.connections`",
            room);
}

bool listeners_open(struct keeper *keeper, struct problem *problem)
{
    const struct gateway_spec *gateway = &keeper->current->policy->gateway;
    AUTO_BUF struct buf summary = {0};
    for (size_t g = 0; g < LISTENER_GROUPS; g++) {
        struct listener_group group = group_of(gateway, g);
        for (size_t i = 0; i < group.specs->count; i++) {
            struct endpoint at = group.specs->items[i].endpoint;
            if (!open_socket(keeper, group, i, SOCK_STREAM, &at, problem) ||
                (group.kind == SOCKET_DNS &&
                 !open_socket(keeper, group, i, SOCK_DGRAM, &at, problem)))
                return false;
            char text[ADDRESS_TEXT_BYTES];
            endpoint_format(&at, text);
            if (json_array_append_new(keeper->endpoints, json_string(text)) != 0)
                return problem_set(problem, "the keeper is out of memory");
            buf_printf(&summary, "%s%s %s", summary.len ? ", " : "", group.name, text);
        }
    }
    if (keeper->service) {
        char text[ADDRESS_TEXT_BYTES];
        endpoint_format(&keeper->service->endpoint, text);
        if (json_array_append_new(keeper->endpoints, json_string(text)) != 0)
            return problem_set(problem, "the keeper is out of memory");
        buf_printf(&summary, "%sapi %s", summary.len ? ", " : "", text);
    }
    if (gateway->listen.control.path)
        buf_printf(&summary, "%scontrol %s", summary.len ? ", " : "", gateway->listen.control.path);
    say("listening: %s", buf_text(&summary));
    warn_if_one_can_take_most(gateway);
    return true;
}

static bool same_endpoints(const struct listen_specs *a, const struct listen_specs *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (!address_equal(&a->items[i].endpoint.address, &b->items[i].endpoint.address) ||
            a->items[i].endpoint.port != b->items[i].endpoint.port)
            return false;
    return true;
}

/* Applying the rest would be unsafe: a policy is checked against the listeners that it names, and
 * one that names only loopback needs no identity. */
bool listeners_unchanged(const struct gateway_spec *from, const struct gateway_spec *to,
                         struct problem *problem)
{
    const char *changed = NULL;
    for (size_t g = 0; !changed && g < LISTENER_GROUPS; g++)
        if (!same_endpoints(group_of(from, g).specs, group_of(to, g).specs))
            changed = group_of(from, g).name;
    if (!slice_equal(slice_of(from->listen.control.path), slice_of(to->listen.control.path)))
        changed = "control";
    return !changed || problem_set(problem,
                                   "`gateway.listen.%s` has changed, which needs a restart; put it "
                                   "back to reload the rest",
                                   changed);
}
