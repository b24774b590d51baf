/* What the registry (sandbox/control/registry.h) says of this sandbox. */
#include "base/clock.h"
#include "sandbox/supervisor/state.h"

static json_t *now(void)
{
    char text[RFC3339_BYTES];
    rfc3339_format(clock_wall_ms(), text);
    return json_stringn(text, sizeof text);
}

static json_t *describe_command(char **command)
{
    json_t *words = json_array();
    for (size_t room = REGISTRY_COMMAND_BYTES; *command && room; command++) {
        struct slice word = slice_first(slice_of(*command), room);
        json_array_append_new(words, registry_string(word));
        room -= LESSER(room, word.len + 1);
    }
    return words;
}

static json_t *describe_ports(const struct publisher *publisher)
{
    json_t *ports = json_array();
    LIST_EACH (link, &publisher->ports) {
        const struct published_port *port = CONTAINER_OF(link, struct published_port, link);
        json_array_append_new(ports,
                              json_pack("{si si}", "host", port->host, "inside", port->inside));
    }
    return ports;
}

bool listing_create(struct supervisor *s, struct problem *problem)
{
    const struct plan *plan = &s->plan;
    if (!control_server_listen(&s->control, problem))
        return false;
    json_t *workspace = plan->spec->workspace ? registry_string(slice_of(plan->workspace)) : NULL;
    json_t *members =
        json_pack("{so ss so so* sb so}", "socket", registry_string(slice_of(s->control.path)),
                  "runtime", plan->runtime->name, "command", describe_command(plan->command),
                  "workspace", workspace, "detached", plan->detached, "created", now());
    return registry_create(&s->entry, plan->id, members, problem);
}

void listing_update(struct supervisor *s)
{
    json_t *members = json_pack("{ss so}", "state",
                                s->paused              ? "paused"
                                : managed_is_pooled(s) ? "starting"
                                                       : "running",
                                "ports", describe_ports(&s->publisher));
    if (s->cause != CAUSE_NONE)
        json_object_update_new(
            members, json_pack("{ss si ss so so}", "state", "exited", "status", s->status, "cause",
                               events_cause_name(s->cause), "reason",
                               registry_string(slice_of(s->reason.text)), "ended", now()));
    registry_update(&s->entry, members);
}
