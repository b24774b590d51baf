#include "image/format/reference.h"

#include "image/format/digest.h"

static bool is_lower_or_digit(char c)
{
    return ascii_digit(c) || (c >= 'a' && c <= 'z');
}

/* The grammar is the OCI distribution spec's: words joined by "/", ".", "_", "__" or dashes. */
static bool repository_valid(const char *rest)
{
    for (;;) {
        if (!is_lower_or_digit(*rest))
            return false;
        while (is_lower_or_digit(*rest))
            rest++;
        if (!*rest)
            return true;
        if (*rest == '-')
            rest += strspn(rest, "-");
        else if (*rest == '_')
            rest += rest[1] == '_' ? 2 : 1;
        else if (*rest == '.' || *rest == '/')
            rest++;
    }
}

static bool tag_valid(struct slice tag)
{
    for (size_t i = 0; i < tag.len; i++)
        if (!ascii_alnum(tag.at[i]) && tag.at[i] != '_' &&
            (i == 0 || (tag.at[i] != '.' && tag.at[i] != '-')))
            return false;
    return tag.len > 0 && tag.len <= TAG_BYTES;
}

static bool names_registry(struct slice first)
{
    return slice_has_byte(first, '.') || slice_has_byte(first, ':') ||
           slice_equal_nocase(first, SLICE("localhost"));
}

static bool take_registry(struct slice *rest, char registry[REGISTRY_BYTES + 1])
{
    struct slice after = *rest, first;
    if (slice_take_until(&after, '/', &first) && names_registry(first))
        *rest = after;
    else
        first = SLICE(DEFAULT_REGISTRY);
    if (slice_equal_nocase(first, SLICE("index.docker.io")) ||
        slice_equal_nocase(first, SLICE("registry-1.docker.io")))
        first = SLICE(DEFAULT_REGISTRY);
    struct host host;
    uint16_t port;
    if (!authority_parse(first, 443, &host, &port) ||
        !slice_to_text(first, registry, REGISTRY_BYTES + 1))
        return false;
    for (char *c = registry; *c; c++)
        *c = ascii_lower(*c);
    return true;
}

/* Returns what is wrong, or NULL. */
static const char *split(struct slice rest, struct reference *out)
{
    if (slice_find(rest, SLICE("://")) < rest.len)
        return "leave out the scheme";
    struct slice name, repository, tag = SLICE("latest");
    out->by_digest = slice_take_until(&rest, '@', &name);
    if (!out->by_digest)
        name = rest;
    else if (!digest_parse(rest, out->version))
        return "a digest is sha256: and 64 hex digits in lower case";
    if (!take_registry(&name, out->registry))
        return "its registry is not HOST or HOST:PORT";
    if (slice_take_until(&name, ':', &repository))
        tag = name;
    else
        repository = name;
    if (!tag_valid(tag) ||
        (!out->by_digest && !slice_to_text(tag, out->version, sizeof out->version)))
        return "a tag has 1 to 128 letters, digits, '_', '.' and '-'";
    bool official = !strcmp(out->registry, DEFAULT_REGISTRY) && !slice_has_byte(repository, '/');
    char *own = stpcpy(out->repository, official ? "library/" : "");
    if (!slice_to_text(repository, own, sizeof out->repository - strlen(out->repository)) ||
        !repository_valid(own))
        return "a name has up to 255 lower-case letters and digits, joined by '/', '.', '_' or '-'";
    return NULL;
}

bool reference_parse(struct slice text, struct reference *out, struct problem *problem)
{
    const char *mistake = split(text, out);
    if (mistake)
        return problem_set(problem, "'%.*s' is not an image name like python:3.11: %s",
                           SLICE_ARG(slice_first(text, sizeof out->text)), mistake);
    char *next = stpcpy(stpcpy(stpcpy(out->text, out->registry), "/"), out->repository);
    stpcpy(stpcpy(next, out->by_digest ? "@" : ":"), out->version);
    return true;
}

const char *reference_shorten(const char *full)
{
    struct slice rest = slice_of(full);
    if (!slice_take_prefix(&rest, SLICE(DEFAULT_REGISTRY "/")) ||
        names_registry(slice_first(rest, slice_find_byte(rest, '/'))))
        return full;
    struct slice own = rest;
    return slice_take_prefix(&own, SLICE("library/")) && !slice_has_byte(own, '/') ? own.at
                                                                                   : rest.at;
}
