#include "cli/remote_gateway.h"
#include "cli/run.h"

const struct flag run_flags[] = {
    {"policy", "FILE", "The policy; none is loaded unless it is named"},
    {"allow", "RULE", "Allow a URL, a host or a preset", .repeats = true},
    {"deny", "RULE", "Deny it, whatever allows it", .repeats = true},
    {"secret", "VAR@RULE", "Allow RULE, and use $VAR there; the sandbox gets a placeholder",
     .repeats = true},
    {"detach", NULL, "Print the sandbox's id and return; see `yett attach` and `yett exec`", 'd'},
    {"learn", NULL, "Let unlisted public hosts through, to draft a policy with `yett learn`"},
    {"audit", "FILE", "Append the record here (default: the state directory)"},
    {"verbose", NULL, "Show each event on standard error", 'v'},
    {"quiet", NULL, "No summary of refusals at the end", 'q'},
    {"gateway", "SOCKET|URL", "Use `yett serve`: by control socket, or with $" TOKEN_VARIABLE},
    {"gateway-ca", "FILE", "The CA of a remote gateway's own TLS certificate"},
    {"as", "POLICY", "The named policy to use, over a control socket"},
    {"workspace", "DIR[:rw]", "Work in DIR: on a copy, or with :rw on DIR itself"},
    {"image", "REF", "Use this image as the system, with root inside, in place of the host's"},
    {"user", "NAME[:GROUP]", "Run as this user, such as root (default: the image's)"},
    {"out", "DIR", "Collect here what changed in the workspace"},
    {"ask", NULL, "Hold what no rule matches until it is approved in `yett watch`"},
    {"device", "PATH|CDI-NAME", "Pass a device in, such as nvidia.com/gpu=all", .repeats = true},
    {"rm", NULL, "Keep neither the changes to a copy, nor a line in `yett ps --all`"},
    {"home", "DIR", "Keep the sandbox's home in DIR between runs"},
    {"ro", "PATH", "Show a path of the host, read-only", .repeats = true},
    {"rw", "PATH", "Show a path of the host, writable", .repeats = true},
    {"hide", "PATH", "Hide a file or a folder, such as .env", .repeats = true},
    {"no-toolchains", NULL, "Do not show the nvm, pyenv, rustup, uv and Go that are on PATH"},
    {"writable-git", NULL, "Let the sandbox change git's hooks and config beneath writable paths"},
    {"env", "NAME[=VALUE]", "Set a variable, or pass the caller's", .repeats = true},
    {"publish", "[HOST:]PORT", "Expose a port on the host's loopback", .repeats = true},
    {"memory", "SIZE", "Memory and swap, such as 2GiB"},
    {"cpus", "N", "CPUs, such as 1.5"},
    {"cpu-time", "DURATION", "CPU time of all processes together"},
    {"pids", "N", "Processes and threads at once"},
    {"disk", "SIZE", "All that the sandbox writes, except through to the host"},
    {"io", "SIZE", "Bytes a second read from, and written to, each disk"},
    {"bandwidth", "SIZE", "Bytes a second through the gateway"},
    {"timeout", "DURATION", "End the sandbox after this long, such as 10m"},
    {"profile", "strict", "1 CPU, 512MiB, 128 processes, 5m; nothing writable can be run"},
    {"runtime", "NAME", "Run on a kernel of its own: gvisor or microvm"},
    {"program", "PATH", "Run nothing but these programs", .repeats = true},
    {"ptrace", NULL, "Permit debuggers, strace and sanitizers"},
    {"nested", NULL, "Permit sandboxes inside, such as bubblewrap and Chromium's"},
    {"trace", NULL, "Record programs run, files opened and connections tried"},
    {"id", "NAME", "The sandbox's name, in commands and in the record (default: random)"},
    {0},
};

static int run(const struct arguments *arguments)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    return run_sandbox(arguments, &source, (struct run_hooks){0});
}

const struct command command_run = {
    .name = "run",
    .summary = "Run a command in a sandbox that reaches only what is allowed",
    .usage = "[OPTIONS] -- COMMAND [ARGUMENT]...\n       yett run --detach [OPTIONS] [-- COMMAND "
             "[ARGUMENT]...]",
    .details =
        "The command sees the system's programs, an empty home and an empty working directory,\n"
        "and no network but the gateway. From --workspace on, each option is also a key under\n"
        "`sandbox:` in a policy.\n\n"
        "With --detach and no command, the sandbox lives until `yett stop` or its --timeout.\n\n"
        "The exit status is the command's; or 124 on a timeout, 137 on running out of memory,\n"
        "125 if yett itself failed, and 126 or 127 if the command could not start.\n\n"
        "Examples:\n"
        "  yett run --allow pypi -- pip download requests\n"
        "  yett run --workspace . --secret OPENAI_API_KEY@api.openai.com -- python3 agent.py\n"
        "  yett run --policy agent.yaml --workspace .:rw --home ~/.agent -- bash\n"
        "  yett run --profile strict --workspace . --out result -- python3 generated.py\n",
    .flags = run_flags,
    .wraps_command = true,
    .run = run,
};
