/* The npm registry. A package's document lists its `versions`, their dates under `time`, and the
 * `dist-tags` that point at them. A release is a version. */
#include "base/clock.h"
#include "base/table.h"
#include "proxy/filter/json_walk.h"
#include "proxy/filter/package_age/registry.h"

#define TARBALL SLICE(".tgz")

/* "NAME-VERSION.tgz", where NAME has no scope. Some registries put the scope before it. */
static struct slice version_of_tarball(struct slice package, struct slice file)
{
    struct slice bare = package, scope;
    if (!slice_take_until(&bare, '/', &scope))
        bare = package;
    if (!(slice_take_prefix(&file, package) || slice_take_prefix(&file, bare)) ||
        !slice_take_prefix(&file, SLICE("-")) || !slice_ends(file, TARBALL) ||
        slice_has_byte(file, '/'))
        return SLICE("");
    return slice_first(file, file.len - TARBALL.len);
}

static struct resource classify(struct arena *arena, struct slice path)
{
    bool names_tarball = slice_find(path, TARBALL) < path.len;
    if (!path.len || (slice_starts(path, SLICE("-/")) && !names_tarball))
        return (struct resource){RESOURCE_OTHER};
    struct slice rest = path, first = slice_take_item(&rest, '/');
    struct slice second = slice_starts(first, SLICE("@")) ? slice_take_item(&rest, '/') : SLICE("");
    struct resource found = {RESOURCE_METADATA,
                             slice_first(path, first.len + (second.len ? 1 + second.len : 0))};
    if (!rest.len)
        return found;
    if (slice_take_prefix(&rest, SLICE("-/")))
        found.release = version_of_tarball(found.package, rest);
    else if (slice_has_byte(rest, '/') || slice_ends(rest, TARBALL))
        return (struct resource){RESOURCE_UNKNOWN, found.package};
    else if (ascii_digit(rest.at[0])) /* One version's manifest. */
        found.release = rest;
    else /* A tag's manifest. */
        return (struct resource){RESOURCE_OTHER};
    found.kind = found.release.len ? RESOURCE_FILE : RESOURCE_UNKNOWN;
    found.metadata_path = arena_printf(arena, "/%.*s%s%.*s", SLICE_ARG(first),
                                       second.len ? "%2f" : "", SLICE_ARG(second));
    return found;
}

struct version {
    struct table_entry entry;
    struct slice quoted;
    int64_t published_ms;
    bool listed; /* It is under `versions`. The other keys of `time` are such as "modified". */
};

struct package {
    const struct metadata_pass *pass;
    struct table versions;
    struct buf room;
};

static struct version *find_version(struct package *package, struct slice quoted)
{
    struct table_entry *entry =
        table_find(&package->versions, json_unquote(quoted, &package->room));
    return entry ? CONTAINER_OF(entry, struct version, entry) : NULL;
}

static bool is_shown(const struct package *package, const struct version *version)
{
    return version && version->listed && version->published_ms <= package->pass->cutoff_ms;
}

static void read_dates(struct package *package, struct slice times, struct slice versions)
{
    const struct metadata_pass *pass = package->pass;
    struct json_item item;
    for (struct json_cursor cursor = json_enter(times); json_next(&cursor, &item);) {
        int64_t published_ms;
        if (!rfc3339_parse(json_unquote(item.value, &package->room), &published_ms) ||
            find_version(package, item.key))
            continue;
        struct slice name = arena_copy(pass->arena, json_unquote(item.key, &package->room));
        struct version *version = ARENA_NEW(pass->arena, struct version, 1);
        if (version)
            *version = (struct version){.quoted = item.key, .published_ms = published_ms};
        pass->arena->failed |= !version || !table_add(&package->versions, &version->entry, name);
    }
    for (struct json_cursor cursor = json_enter(versions); json_next(&cursor, &item);) {
        struct version *version = find_version(package, item.key);
        if (!version)
            continue;
        version->listed = true;
        pass->on_release(pass->owner, version->entry.key, version->published_ms);
    }
}

struct semver {
    uint64_t numbers[3];
    bool stable;
};

static struct semver semver_of(struct slice text)
{
    struct semver version = {0};
    text = slice_take_item(&text, '+');
    version.stable = !slice_has_byte(text, '-');
    text = slice_take_item(&text, '-');
    for (size_t i = 0; i < COUNT_OF(version.numbers); i++)
        version.stable &= slice_to_u64(slice_take_item(&text, '.'), &version.numbers[i]);
    return version;
}

static int compare_numbers(struct semver a, struct semver b)
{
    for (size_t i = 0; i < COUNT_OF(a.numbers); i++)
        if (a.numbers[i] != b.numbers[i])
            return a.numbers[i] < b.numbers[i] ? -1 : 1;
    return 0;
}

static bool is_better_latest(const struct version *version, const struct version *than)
{
    struct semver a = semver_of(version->entry.key), b = semver_of(than->entry.key);
    if (a.stable != b.stable)
        return a.stable;
    int order = compare_numbers(a, b);
    return order ? order > 0 : version->published_ms > than->published_ms;
}

/* The highest shown version that is not above the hidden `latest`; a stable one if there is any. */
static const struct version *replace_latest(struct package *package, struct slice quoted)
{
    struct semver ceiling = semver_of(json_unquote(quoted, &package->room));
    const struct version *best = NULL;
    for (struct table_entry *at = NULL; (at = table_next(&package->versions, at));) {
        const struct version *version = CONTAINER_OF(at, struct version, entry);
        if (is_shown(package, version) && compare_numbers(semver_of(at->key), ceiling) <= 0 &&
            (!best || is_better_latest(version, best)))
            best = version;
    }
    return best;
}

/* These three return whether a member of their object is kept, and may change its value. */
typedef bool member_filter(struct package *package, struct json_item *item);

static bool keep_version(struct package *package, struct json_item *item)
{
    return is_shown(package, find_version(package, item->key));
}

static bool keep_time(struct package *package, struct json_item *item)
{
    const struct version *version = find_version(package, item->key);
    return !version || !version->listed || is_shown(package, version);
}

static bool keep_tag(struct package *package, struct json_item *item)
{
    if (is_shown(package, find_version(package, item->value)))
        return true;
    const struct version *older =
        slice_equal(item->key, SLICE("\"latest\"")) ? replace_latest(package, item->value) : NULL;
    if (older)
        item->value = older->quoted;
    return older != NULL;
}

static void write_member(struct package *package, struct json_item member)
{
    struct buf *out = package->pass->out;
    struct slice key = json_unquote(member.key, &package->room);
    member_filter *keep = slice_equal(key, SLICE("versions"))    ? keep_version
                          : slice_equal(key, SLICE("time"))      ? keep_time
                          : slice_equal(key, SLICE("dist-tags")) ? keep_tag
                                                                 : NULL;
    if (!keep || !json_spells_object(member.value)) {
        json_write_item(out, member);
        return;
    }
    json_write_key(out, member.key);
    buf_add_byte(out, '{');
    struct json_item item;
    for (struct json_cursor cursor = json_enter(member.value); json_next(&cursor, &item);)
        if (keep(package, &item))
            json_write_item(out, item);
    buf_add_byte(out, '}');
}

static void read_metadata(struct slice document, const struct metadata_pass *pass)
{
    struct package package = {pass};
    read_dates(&package, json_member(document, SLICE("time")),
               json_member(document, SLICE("versions")));
    if (pass->out) {
        buf_add_byte(pass->out, '{');
        struct json_item member;
        for (struct json_cursor cursor = json_enter(document); json_next(&cursor, &member);)
            write_member(&package, member);
        buf_add_byte(pass->out, '}');
    }
    pass->arena->failed |= package.room.failed;
    table_free(&package.versions);
    buf_free(&package.room);
}

/* The abbreviated document, which clients prefer, has no dates. */
const struct package_registry npm_registry = {"application/json", classify, read_metadata};
