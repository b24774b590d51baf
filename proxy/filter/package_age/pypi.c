/* PyPI. A release is one file, since a wheel can be added to an old version at any time. Dates are
 * in the simple index's JSON form (PEP 691 and 700), and in PyPI's own JSON API. */
#include "base/clock.h"
#include "base/table.h"
#include "proxy/filter/json_walk.h"
#include "proxy/filter/package_age/registry.h"

static struct slice without_suffix(struct slice text, struct slice suffix)
{
    return slice_ends(text, suffix) ? slice_first(text, text.len - suffix.len) : text;
}

/* A wheel's or an egg's project has no hyphen. An sdist's may, but its version has none. */
static size_t project_length(struct slice file)
{
    if (slice_ends(file, SLICE(".whl")) || slice_ends(file, SLICE(".egg")))
        return slice_find_byte(file, '-');
    for (size_t i = file.len; i-- > 1;)
        if (file.at[i - 1] == '-' && ascii_digit(file.at[i]))
            return i - 1;
    return file.len;
}

static struct slice version_of_file(struct slice file)
{
    struct slice rest = slice_after(file, project_length(file) + 1);
    struct slice version = slice_take_item(&rest, '-');
    return without_suffix(slice_first(version, slice_find(version, SLICE(".tar"))), SLICE(".zip"));
}

static struct resource classify_file(struct arena *arena, struct slice path)
{
    struct slice file = {0};
    while (path.len)
        file = slice_take_item(&path, '/');
    file = without_suffix(file, SLICE(".metadata")); /* PEP 658. */
    size_t length = project_length(file);
    if (length == 0 || length == file.len)
        return (struct resource){RESOURCE_UNKNOWN};
    struct slice project = pypi_normalize(arena, slice_first(file, length));
    return (struct resource){RESOURCE_FILE, project, file,
                             arena_printf(arena, "/simple/%.*s/", SLICE_ARG(project))};
}

static struct resource classify(struct arena *arena, struct slice path)
{
    struct slice section = slice_take_item(&path, '/');
    if (slice_equal_nocase(section, SLICE("packages")))
        return classify_file(arena, path);
    bool in_api = slice_equal(section, SLICE("pypi")) && slice_ends(path, SLICE("/json"));
    struct slice project = slice_take_item(&path, '/');
    if (!project.len || !(in_api || slice_equal(section, SLICE("simple"))))
        return (struct resource){RESOURCE_OTHER};
    if (!in_api && path.len)
        return (struct resource){RESOURCE_UNKNOWN};
    return (struct resource){RESOURCE_METADATA, pypi_normalize(arena, project)};
}

struct version {
    struct table_entry entry;
    bool has_shown_file;
};

struct project {
    const struct metadata_pass *pass;
    struct table versions; /* Those that a file's name has. */
    struct buf room;
};

static void note_version(struct project *project, struct slice name, bool shown)
{
    struct arena *arena = project->pass->arena;
    struct table_entry *entry = table_find(&project->versions, name);
    struct version *version =
        entry ? CONTAINER_OF(entry, struct version, entry) : ARENA_NEW(arena, struct version, 1);
    if (!version ||
        (!entry && !table_add(&project->versions, &version->entry, arena_copy(arena, name))))
        arena->failed = true;
    else
        version->has_shown_file |= shown;
}

/* Returns whether it is shown. */
static bool read_file(struct project *project, struct slice file)
{
    const struct metadata_pass *pass = project->pass;
    struct slice date = json_member(file, SLICE("upload-time"));
    if (!date.len)
        date = json_member(file, SLICE("upload_time_iso_8601"));
    int64_t published_ms;
    bool dated = rfc3339_parse(json_unquote(date, &project->room), &published_ms);
    bool shown = dated && published_ms <= pass->cutoff_ms;
    struct slice name = json_unquote(json_member(file, SLICE("filename")), &project->room);
    if (dated)
        pass->on_release(pass->owner, name, published_ms);
    note_version(project, version_of_file(name), shown);
    return shown;
}

/* PEP 503, for a client that reads no JSON. */

static void write_html_text(struct project *project, struct slice quoted)
{
    struct slice text = json_unquote(quoted, &project->room);
    for (size_t i = 0; i < text.len; i++)
        if (slice_has_byte(SLICE("&<>\"'"), text.at[i]))
            buf_printf(project->pass->out, "&#%d;", text.at[i]);
        else
            buf_add_byte(project->pass->out, text.at[i]);
}

static void write_attribute(struct project *project, const char *name, struct slice value)
{
    struct slice hash = json_member(value, SLICE("sha256"));
    if (!value.len || slice_equal(value, SLICE("false")) || slice_equal(value, SLICE("null")))
        return;
    buf_printf(project->pass->out, " %s=\"%s", name, hash.len ? "sha256=" : "");
    if (hash.len || json_spells_string(value))
        write_html_text(project, hash.len ? hash : value);
    else
        buf_add_text(project->pass->out, "true");
    buf_add_byte(project->pass->out, '"');
}

static void write_link(struct project *project, struct slice file)
{
    struct buf *out = project->pass->out;
    struct slice hash = json_member(json_member(file, SLICE("hashes")), SLICE("sha256"));
    buf_add_text(out, "<a href=\"");
    write_html_text(project, json_member(file, SLICE("url")));
    buf_add_text(out, hash.len ? "#sha256=" : "");
    write_html_text(project, hash);
    buf_add_byte(out, '"');
    write_attribute(project, "data-requires-python", json_member(file, SLICE("requires-python")));
    write_attribute(project, "data-yanked", json_member(file, SLICE("yanked")));
    write_attribute(project, "data-core-metadata", json_member(file, SLICE("core-metadata")));
    buf_add_byte(out, '>');
    write_html_text(project, json_member(file, SLICE("filename")));
    buf_add_text(out, "</a><br>\n");
}

static void write_page(struct project *project, struct slice files)
{
    struct json_item item;
    buf_add_text(project->pass->out, "<!DOCTYPE html>\n<html><body>\n");
    for (struct json_cursor cursor = json_enter(files); json_next(&cursor, &item);)
        if (read_file(project, item.value))
            write_link(project, item.value);
    buf_add_text(project->pass->out, "</body></html>\n");
}

/* JSON */

/* Returns false if it had files, and all are hidden. */
static bool write_files(struct project *project, struct json_item list)
{
    struct buf *out = project->pass->out;
    size_t count = 0, shown = 0;
    struct json_item item;
    json_write_key(out, list.key);
    buf_add_byte(out, '[');
    for (struct json_cursor cursor = json_enter(list.value); json_next(&cursor, &item); count++) {
        if (!read_file(project, item.value))
            continue;
        json_write_item(out, item);
        shown++;
    }
    buf_add_byte(out, ']');
    return shown || !count;
}

static void write_releases(struct project *project, struct json_item releases)
{
    struct buf *out = project->pass->out;
    struct json_item item;
    json_write_key(out, releases.key);
    buf_add_byte(out, '{');
    for (struct json_cursor cursor = json_enter(releases.value); json_next(&cursor, &item);) {
        size_t before = out->len;
        if (!write_files(project, item))
            buf_truncate(out, before);
    }
    buf_add_byte(out, '}');
}

static void write_versions(struct project *project, struct json_item versions)
{
    struct buf *out = project->pass->out;
    struct json_item item;
    json_write_key(out, versions.key);
    buf_add_byte(out, '[');
    for (struct json_cursor cursor = json_enter(versions.value); json_next(&cursor, &item);) {
        struct table_entry *entry =
            table_find(&project->versions, json_unquote(item.value, &project->room));
        if (!entry || CONTAINER_OF(entry, struct version, entry)->has_shown_file)
            json_write_item(out, item);
    }
    buf_add_byte(out, ']');
}

static void write_document(struct project *project, struct slice document)
{
    struct buf *out = project->pass->out;
    struct json_item member, versions = {0};
    buf_add_byte(out, '{');
    for (struct json_cursor cursor = json_enter(document); json_next(&cursor, &member);) {
        struct slice key = json_unquote(member.key, &project->room);
        if ((slice_equal(key, SLICE("files")) || slice_equal(key, SLICE("urls"))) &&
            json_spells_array(member.value))
            write_files(project, member);
        else if (slice_equal(key, SLICE("releases")) && json_spells_object(member.value))
            write_releases(project, member);
        else if (slice_equal(key, SLICE("versions")) && json_spells_array(member.value))
            versions = member; /* It is written once all the files are known. */
        else
            json_write_item(out, member);
    }
    if (versions.key.len)
        write_versions(project, versions);
    buf_add_byte(out, '}');
}

static void read_metadata(struct slice document, const struct metadata_pass *pass)
{
    struct project project = {pass};
    if (!pass->out) {
        struct json_cursor cursor = json_enter(json_member(document, SLICE("files")));
        for (struct json_item item; json_next(&cursor, &item);)
            read_file(&project, item.value);
    } else if (pass->as_html) {
        write_page(&project, json_member(document, SLICE("files")));
    } else {
        write_document(&project, document);
    }
    pass->arena->failed |= project.room.failed;
    table_free(&project.versions);
    buf_free(&project.room);
}

const struct package_registry pypi_registry = {
    "application/vnd.pypi.simple.v1+json, application/json;q=0.5", classify, read_metadata};
