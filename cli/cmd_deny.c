#include "cli/sandbox_request.h"

const struct command command_deny = {
    .name = "deny",
    .summary = "Keep a running sandbox from a URL, a host or a preset",
    .usage = "ID RULE [--for DURATION]",
    .details =
        "RULE is as for `yett run --deny`. It applies at once, to this sandbox alone, closes\n"
        "the streams that it forbids, and is put on record.\n"
        "\n" REQUEST_STATUSES "\n"
        "Examples:\n"
        "  yett deny agent api.openai.com\n"
        "  yett deny agent 'POST https://api.github.com/**' --for 1h\n",
    .flags = (const struct flag[]){{"for", "DURATION", "Only for this long"}, {0}},
    .run = request_rule_change,
};
