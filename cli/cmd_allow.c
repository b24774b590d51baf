#include "cli/sandbox_request.h"

const struct command command_allow = {
    .name = "allow",
    .summary = "Let a running sandbox reach a URL, a host or a preset",
    .usage = "ID RULE [--for DURATION]",
    .details =
        "RULE is as for `yett run --allow`. It applies at once, to this sandbox alone, and is\n"
        "put on record. It never overrides a deny in the policy, or the address guard.\n"
        "It does override an `ask:`, and names each one that it lifts.\n"
        "\n" REQUEST_STATUSES "\n"
        "Examples:\n"
        "  yett allow agent pypi\n"
        "  yett allow agent 'GET https://docs.python.org/**' --for 10m\n",
    .flags = (const struct flag[]){{"for", "DURATION", "Only for this long"}, {0}},
    .run = request_rule_change,
};
