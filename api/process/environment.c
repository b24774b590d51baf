#include "api/process/state.h"

#include <unistd.h>

static bool is_passed_in(const struct api_spec *spec, struct slice name)
{
    for (size_t i = 0; i < spec->key_count; i++)
        if (slice_equal(name, slice_of(spec->keys[i].env)))
            return false;
    for (size_t i = 0; i < spec->template_count; i++)
        for (const struct sandbox_variable *variable = spec->templates[i].sandbox.variables;
             variable; variable = variable->next)
            if (!variable->value && slice_equal(name, slice_of(variable->name)))
                return true;
    return false;
}

static bool is_needed(struct slice name)
{
    static const char *const names[] = {
        "PATH",
        "HOME",
        "USER",
        "TERM",
        "TZ",
        "LANG",
        "LANGUAGE",
        "TMPDIR",
        "STATE_DIRECTORY",
        "NOTIFY_SOCKET",
        "DOCKER_CONFIG",
        "REGISTRY_AUTH_FILE",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (slice_equal(name, slice_of(names[i])))
            return true;
    return slice_starts(name, SLICE("LC_")) || slice_starts(name, SLICE("XDG_"));
}

void environment_reduce(const struct api_spec *spec)
{
    char **kept = environ;
    for (char **entry = environ; *entry; entry++) {
        struct slice rest = slice_of(*entry), name = slice_take_item(&rest, '=');
        if (is_needed(name) || is_passed_in(spec, name))
            *kept++ = *entry;
        else
            explicit_bzero(*entry, strlen(*entry));
    }
    *kept = NULL;
}
