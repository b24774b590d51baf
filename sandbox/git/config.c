#include "sandbox/git/config.h"

#include "base/file.h"
#include "sandbox/git/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <strings.h>
#include <sys/stat.h>

void git_map_set(json_t *map, const char *key, const char *value)
{
    if (!value)
        json_object_del(map, key);
    else if (json_object_set_new_nocheck(map, key, json_string_nocheck(value)) != 0)
        must_have(NULL);
}

const char *git_map_get(const json_t *map, const char *key)
{
    return json_string_value(json_object_get(map, key));
}

static void skip_blanks(struct slice *rest)
{
    while (slice_take_prefix(rest, SLICE(" ")) || slice_take_prefix(rest, SLICE("\t")))
        continue;
}

static bool take_name(struct slice *rest, struct buf *name)
{
    size_t len = 0;
    while (len < rest->len &&
           (ascii_alnum(rest->at[len]) || rest->at[len] == '-' || rest->at[len] == '.'))
        buf_add_byte(name, ascii_lower(rest->at[len++]));
    *rest = slice_after(*rest, len);
    skip_blanks(rest);
    return len;
}

/* Takes the rest of a line, as git-config(1) reads a value: up to a comment, without its quotes or
 * the blanks at its end. With `closer`, stops at that instead, for the rest of a section's head. */
static void take_value(struct slice *rest, uint8_t closer, struct buf *value)
{
    size_t trimmed_len = value->len;
    bool quoted = false;
    for (uint8_t byte; slice_take_u8(rest, &byte) && byte != '\n' && (quoted || byte != closer);) {
        if (!quoted && (byte == '#' || byte == ';')) {
            slice_take_item(rest, '\n');
            break;
        }
        if (byte == '"')
            quoted = !quoted;
        else if (byte != '\\')
            buf_add_byte(value, (char)byte);
        else if (slice_take_u8(rest, &byte) && byte != '\n')
            buf_add_byte(value, (char)(byte == 't' ? '\t' : byte == 'n' ? '\n' : byte));
        if (quoted || (byte != ' ' && byte != '\t' && byte != '\r'))
            trimmed_len = value->len;
    }
    buf_truncate(value, trimmed_len);
}

struct reader {
    struct slice rest;
    struct slice item; /* The text of what was read last. */
    struct buf key, value;
    size_t section_len; /* Of the key's start, with its final dot. */
};

enum item { ITEM_END, ITEM_SECTION, ITEM_SETTING, ITEM_OTHER };

static void reader_free(struct reader *reader)
{
    buf_free(&reader->key);
    buf_free(&reader->value);
}

static enum item read_item(struct reader *reader)
{
    struct slice *rest = &reader->rest, start = *rest;
    enum item item = ITEM_OTHER;
    if (!rest->len)
        return ITEM_END;
    slice_take_prefix(rest, SLICE("\xef\xbb\xbf"));
    skip_blanks(rest);
    buf_truncate(&reader->value, 0);
    buf_truncate(&reader->key, reader->section_len);
    if (slice_take_prefix(rest, SLICE("["))) {
        buf_truncate(&reader->key, 0);
        take_name(rest, &reader->key);
        if (slice_starts(*rest, SLICE("\"")))
            buf_add_byte(&reader->key, '.');
        take_value(rest, ']', &reader->key);
        buf_add_byte(&reader->key, '.');
        reader->section_len = reader->key.len;
        slice_take_prefix(rest, SLICE("\n"));
        item = ITEM_SECTION;
    } else {
        item = take_name(rest, &reader->key) ? ITEM_SETTING : ITEM_OTHER;
        if (!slice_take_prefix(rest, SLICE("=")))
            buf_add_text(&reader->value, "true");
        skip_blanks(rest);
        take_value(rest, '\n', &reader->value);
    }
    must_have(reader->key.failed || reader->value.failed ? NULL : reader);
    reader->item = slice_first(start, start.len - rest->len);
    return item;
}

void git_config_parse(struct slice text, git_config_visitor *visit, void *owner)
{
    CLEANUP(reader_free) struct reader reader = {.rest = text};
    for (enum item item; (item = read_item(&reader));)
        if (item == ITEM_SETTING && reader.section_len && reader.key.len < PATH_MAX)
            visit(owner, buf_text(&reader.key), buf_text(&reader.value));
}

static void put_in_map(void *map, const char *key, const char *value)
{
    git_map_set(map, key, value);
}

json_t *git_config_load(int directory, const char *path)
{
    json_t *map = must_have(json_object());
    AUTO_BUF struct buf text = {0};
    AUTO_CLOSE int fd = git_open_file(directory, path);
    if (fd >= 0 && fd_read_all(fd, GIT_CONFIG_MAX_BYTES, &text))
        git_config_parse(buf_slice(&text), put_in_map, map);
    return map;
}

bool git_config_is_true(const char *value)
{
    return value && (!strcasecmp(value, "true") || !strcasecmp(value, "yes") ||
                     !strcasecmp(value, "on") || !strcmp(value, "1"));
}

bool git_config_matches(const char *key, const char *section, const char *name,
                        struct slice *subsection)
{
    const char *first = strchr(key, '.'), *last = strrchr(key, '.');
    if (first == last || strcmp(last + 1, name) != 0 ||
        !slice_equal((struct slice){key, (size_t)(first - key)}, slice_of(section)))
        return false;
    if (subsection)
        *subsection = (struct slice){first + 1, (size_t)(last - first - 1)};
    return true;
}

static void add_escaped(struct buf *text, struct slice bytes)
{
    for (uint8_t byte; slice_take_u8(&bytes, &byte);) {
        if (byte == '"' || byte == '\\' || byte == '\n')
            buf_add_byte(text, '\\');
        buf_add_byte(text, (char)(byte == '\n' ? 'n' : byte));
    }
}

static void add_line(struct buf *text, const char *key, const char *value)
{
    const char *quote = strpbrk(value, " \t\r#;") ? "\"" : "";
    if (text->len && !slice_ends(buf_slice(text), SLICE("\n")))
        buf_add_byte(text, '\n');
    buf_printf(text, "\t%s = %s", strrchr(key, '.') + 1, quote);
    add_escaped(text, slice_of(value));
    buf_printf(text, "%s\n", quote);
}

void git_config_add(struct buf *text, const char *key, const char *value)
{
    const char *first = strchr(key, '.'), *last = strrchr(key, '.');
    bool in_line = text->len && !slice_ends(buf_slice(text), SLICE("\n"));
    buf_printf(text, "%s[%.*s", in_line ? "\n" : "", (int)(first - key), key);
    if (first != last) {
        buf_add_text(text, " \"");
        add_escaped(text, (struct slice){first + 1, (size_t)(last - first - 1)});
        buf_add_byte(text, '"');
    }
    buf_add_text(text, "]\n");
    add_line(text, key, value);
}

void git_config_edit(struct buf *text, const char *key, const char *value)
{
    CLEANUP(reader_free) struct reader reader = {.rest = buf_slice(text)};
    struct slice section = {key, (size_t)(strrchr(key, '.') + 1 - key)};
    struct buf out = {0};
    size_t head_start = 0, head_end = 0;
    for (bool inside = false;;) {
        enum item item = read_item(&reader);
        if (inside && (item == ITEM_END || item == ITEM_SECTION)) {
            if (value)
                add_line(&out, key, value);
            else if (out.len == head_end)
                buf_truncate(&out, head_start);
            value = NULL;
        }
        if (item == ITEM_END)
            break;
        if (item == ITEM_SECTION) {
            inside = slice_equal(buf_slice(&reader.key), section);
            head_start = out.len;
            head_end = out.len + reader.item.len;
        }
        if (item != ITEM_SETTING || !slice_equal(buf_slice(&reader.key), slice_of(key)))
            buf_add(&out, reader.item);
        else if (!slice_ends(buf_slice(&out), SLICE("\n")))
            buf_add_byte(&out, '\n');
    }
    if (value)
        git_config_add(&out, key, value);
    must_have(out.failed ? NULL : text);
    buf_free(text);
    *text = out;
}

char *git_url_without_login(const char *url)
{
    char *copy = must_have(strdup(url)), *host = strstr(copy, "://");
    if (!host || !slice_starts_nocase(slice_of(url), SLICE("http")))
        return copy;
    host += strlen("://");
    char *at = memrchr(host, '@', strcspn(host, "/"));
    if (at)
        memmove(host, at + 1, strlen(at + 1) + 1);
    return copy;
}

bool git_read_host_file(const char *path, struct buf *text)
{
    /* An earlier sandbox may have left a pipe under the name. */
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && fd_read_all(fd, GIT_CONFIG_MAX_BYTES, text);
}

char *git_expand_home(const char *path)
{
    const char *home = getenv("HOME");
    return home && slice_starts(slice_of(path), SLICE("~/")) ? path_join(home, path + 2)
                                                             : must_have(strdup(path));
}

struct file_in_hand {
    struct git_config *config;
    const char *directory;
};

static bool condition_holds(const struct file_in_hand *file, struct slice condition)
{
    if (!file->config->git_directory)
        return true;
    bool any_case = slice_take_prefix(&condition, SLICE("gitdir/i:"));
    if (!any_case && !slice_take_prefix(&condition, SLICE("gitdir:")))
        return false;
    bool beside = slice_take_prefix(&condition, SLICE("./"));
    AUTO_FREE char *written = must_have(slice_duplicate(condition));
    AUTO_FREE char *path = beside ? path_join(file->directory, written) : git_expand_home(written);
    AUTO_BUF struct buf pattern = {0};
    buf_printf(&pattern, "%s%s%s", path[0] == '/' || path[0] == '*' ? "" : "*/", path,
               slice_ends(condition, SLICE("/")) ? "*" : "");
    return fnmatch(buf_text(&pattern), file->config->git_directory, any_case ? FNM_CASEFOLD : 0) ==
           0;
}

static void visit_or_include(void *owner, const char *key, const char *value)
{
    struct file_in_hand *file = owner;
    struct slice condition;
    if (strcmp(key, "include.path") == 0 ||
        (git_config_matches(key, "includeif", "path", &condition) &&
         condition_holds(file, condition))) {
        AUTO_FREE char *path = git_expand_home(value);
        if (path[0])
            git_config_read(file->config, file->directory, path);
    } else {
        file->config->visit(file->config->owner, key, value);
    }
}

void git_config_read(struct git_config *config, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_BUF struct buf text = {0};
    if (path[0] != '/' || config->file_count++ >= GIT_CONFIG_MAX_FILES)
        return;
    git_list_add(&config->files, path);
    if (!git_read_host_file(path, &text))
        return;
    *strrchr(path, '/') = '\0';
    git_config_parse(buf_slice(&text), visit_or_include, &(struct file_in_hand){config, path});
}

void git_config_read_global(struct git_config *config)
{
    const char *home = getenv("HOME"), *xdg = getenv("XDG_CONFIG_HOME"),
               *chosen = getenv("GIT_CONFIG_GLOBAL");
    if (xdg && xdg[0])
        git_config_read(config, xdg, "git/config");
    else if (home)
        git_config_read(config, home, ".config/git/config");
    if (home)
        git_config_read(config, home, ".gitconfig");
    if (chosen && chosen[0] == '/')
        git_config_read(config, "", chosen);
}

void git_config_free(struct git_config *config)
{
    buf_free(&config->files);
}

char *git_read_pointer(const char *directory, const char *name, struct slice prefix)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_BUF struct buf text = {0};
    if (!git_read_host_file(path, &text))
        return NULL;
    struct slice rest = buf_slice(&text);
    if (!slice_take_prefix(&rest, prefix))
        return NULL;
    AUTO_FREE char *target = must_have(slice_duplicate(slice_trim(rest)));
    return path_join(directory, target);
}
