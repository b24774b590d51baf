#include "policy/spec/agent.h"

static bool read_login(struct reader *reader, const struct node *node, struct agent_login *login)
{
    const struct node *provider;
    if (!read_map(reader, node, NAMES("provider", "secret", "folder_variable", "pass", "allow")) ||
        !read_map(reader, node_get(node, "pass"), NULL) ||
        !read_required(reader, node, "provider", &provider) ||
        !read_string(reader, provider, &login->provider) ||
        !read_required(reader, node, "secret", &login->secret) ||
        !read_required(reader, node, "allow", &login->allow) ||
        !read_string(reader, node_get(node, "folder_variable"), &login->folder_variable) ||
        !read_string(reader, node_get(login->secret, "env"), &login->variable) ||
        !read_string(reader, node_get(login->secret, "file"), &login->file) ||
        !read_string(reader, node_get(login->secret, "key"), &login->key))
        return false;
    login->pass = node_get(node, "pass");
    return login->variable || login->file ||
           node_error(reader, login->secret,
                      "a login is {env: NAME} or {file: PATH}; for another source, use --policy");
}

static bool read_logins(struct reader *reader, const struct node *list, struct agent_spec *spec)
{
    spec->login_count = node_list_count(list);
    struct agent_login *logins = READER_NEW(reader, struct agent_login, spec->login_count);
    spec->logins = logins;
    for (size_t i = 0; logins && i < spec->login_count; i++)
        if (!read_login(reader, node_list_item(list, i), &logins[i]))
            return false;
    return logins != NULL;
}

bool agent_spec_read(struct reader *reader, const char *origin, struct slice yaml,
                     struct agent_spec *spec)
{
    const struct node *root, *program;
    uint64_t version;
    if (!node_parse(reader, origin, yaml, &root))
        return false;
    if (!node_get(root, "version"))
        return node_error(reader, root,
                          "a definition is a mapping with a version; begin it with 'version: 1'");
    *spec = (struct agent_spec){
        .search = node_get(root, "search"),
        .show = node_get(root, "show"),
        .registries = node_get(root, "registries"),
        .allow = node_get(root, "allow"),
        .deny = node_get(root, "deny"),
        .sandbox = node_get(root, "sandbox"),
    };
    return read_number(reader, node_get(root, "version"), 1, 1, &version) &&
           read_map(reader, root,
                    NAMES("version", "summary", "program", "arguments", "search", "show", "setup",
                          "logins", "registries", "allow", "deny", "telemetry", "sandbox")) &&
           read_required(reader, root, "program", &program) &&
           read_string(reader, program, &spec->program) &&
           read_string(reader, node_get(root, "summary"), &spec->summary) &&
           read_string(reader, node_get(root, "setup"), &spec->setup) &&
           read_texts(reader, node_get(root, "arguments"), &spec->arguments,
                      &spec->argument_count) &&
           read_texts(reader, node_get(root, "telemetry"), &spec->telemetry,
                      &spec->telemetry_count) &&
           read_logins(reader, node_get(root, "logins"), spec);
}
