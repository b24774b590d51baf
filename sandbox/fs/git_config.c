#include "sandbox/fs/git_config.h"

#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>

/* An earlier sandbox may have left a pipe under the name. */
static bool read_regular(const char *path, struct buf *text)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && fd_read_all(fd, GIT_CONFIG_MAX_BYTES, text);
}

static void skip_blanks(struct slice *rest)
{
    while (slice_take_prefix(rest, SLICE(" ")) || slice_take_prefix(rest, SLICE("\t")))
        continue;
}

static struct slice take_name(struct slice *rest)
{
    size_t len = 0;
    while (len < rest->len && (ascii_alnum(rest->at[len]) || rest->at[len] == '-'))
        len++;
    struct slice name = slice_first(*rest, len);
    *rest = slice_after(*rest, len);
    return name;
}

/* Takes the rest of a line, as git-config(1) reads a value: up to a comment, without its quotes or
 * the blanks at its end. With `closer`, stops at that instead, for the rest of a section's head. */
static void take_value(struct slice *rest, uint8_t closer, struct buf *value)
{
    size_t solid = 0;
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
            solid = value->len;
    }
    buf_truncate(value, solid);
}

static char *expand_home(const char *path)
{
    const char *home = getenv("HOME");
    return home && slice_starts(slice_of(path), SLICE("~/")) ? path_join(home, path + 2)
                                                             : must_have(strdup(path));
}

static void note_setting(struct git_config *config, const char *directory, struct slice section,
                         struct slice key, const char *value)
{
    AUTO_FREE char *path = expand_home(value);
    if (slice_equal_nocase(section, SLICE("core")) && slice_equal_nocase(key, SLICE("hooksPath")))
        buf_printf(&config->hooks, "%s%c", path, '\0');
    if (slice_starts_nocase(section, SLICE("include")) && slice_equal_nocase(key, SLICE("path")))
        git_config_read(config, directory, path);
}

void git_config_read(struct git_config *config, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_BUF struct buf text = {0};
    if (path[0] != '/' || config->file_count++ >= GIT_CONFIG_MAX_FILES)
        return;
    buf_printf(&config->files, "%s%c", path, '\0');
    if (!read_regular(path, &text))
        return;
    *strrchr(path, '/') = '\0';
    struct slice rest = buf_slice(&text), section = {0};
    slice_take_prefix(&rest, SLICE("\xef\xbb\xbf"));
    while (rest.len) {
        AUTO_BUF struct buf value = {0};
        skip_blanks(&rest);
        if (slice_take_prefix(&rest, SLICE("["))) {
            section = take_name(&rest);
            take_value(&rest, ']', &value);
            continue;
        }
        struct slice key = take_name(&rest);
        skip_blanks(&rest);
        slice_take_prefix(&rest, SLICE("="));
        skip_blanks(&rest);
        take_value(&rest, '\n', &value);
        config->hooks.failed |= value.failed;
        if (value.len)
            note_setting(config, path, section, key, buf_text(&value));
    }
}

void git_config_read_global(struct git_config *config)
{
    const char *home = getenv("HOME"), *xdg = getenv("XDG_CONFIG_HOME"),
               *chosen = getenv("GIT_CONFIG_GLOBAL");
    git_config_read(config, "/etc", "gitconfig");
    if (chosen && chosen[0] == '/')
        git_config_read(config, "", chosen);
    if (xdg && xdg[0])
        git_config_read(config, xdg, "git/config");
    else if (home)
        git_config_read(config, home, ".config/git/config");
    if (home)
        git_config_read(config, home, ".gitconfig");
}

void git_config_free(struct git_config *config)
{
    buf_free(&config->files);
    buf_free(&config->hooks);
}

char *git_read_pointer(const char *directory, const char *name, struct slice prefix)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_BUF struct buf text = {0};
    if (!read_regular(path, &text))
        return NULL;
    struct slice rest = buf_slice(&text);
    if (!slice_take_prefix(&rest, prefix))
        return NULL;
    AUTO_FREE char *target = must_have(slice_duplicate(slice_trim(rest)));
    return path_join(directory, target);
}
