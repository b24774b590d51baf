/* AWS's shared `config` and `credentials` files, which are INI. */
#include "secrets/backends/aws.h"

#include "base/file.h"

#include <errno.h>

enum { PROFILE_FILE_BYTES = 4 * MIB };

static bool read_if_present(struct job *job, const char *path, struct slice *text,
                            struct problem *problem)
{
    AUTO_BUF struct buf content = {.sensitive = true};
    /* A service may have no right to the home directory that it inherited. */
    if (path && !file_read(path, PROFILE_FILE_BYTES, &content, problem) && errno != ENOENT &&
        errno != ENOTDIR && errno != EACCES)
        return false;
    *text = job_keep(job, &content);
    slice_take_prefix(text, SLICE("\xef\xbb\xbf"));
    return true;
}

bool aws_files_read(struct job *job, struct aws_files *files, struct problem *problem)
{
    return read_if_present(job, job_home_path(job, "AWS_CONFIG_FILE", ".aws/config"),
                           &files->config, problem) &&
           read_if_present(job,
                           job_home_path(job, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
                           &files->credentials, problem);
}

struct slice aws_profile_name(const struct secret_source *login)
{
    struct slice name = login->profile ? slice_of(login->profile) : env_value("AWS_PROFILE");
    return name.len ? name : env_value("AWS_DEFAULT_PROFILE");
}

/* In `config` a profile's section is [profile NAME], except that [default] will do. */
static bool is_section_of(struct slice line, bool in_config, struct slice profile)
{
    line = slice_after(line, 1);
    struct slice name = slice_trim(slice_take_item(&line, ']'));
    if (in_config && !slice_equal(name, SLICE("default"))) {
        if (!slice_take_prefix(&name, SLICE("profile ")))
            return false;
        name = slice_trim(name);
        if (slice_take_prefix(&name, SLICE("\"")))
            name = slice_take_item(&name, '"');
    }
    return slice_equal(name, profile.len ? profile : SLICE("default"));
}

/* With a NULL key, finds the section's own line. */
static struct slice find(struct slice text, bool in_config, struct slice profile, const char *key)
{
    bool inside = false;
    size_t key_indent = SIZE_MAX; /* A line that is indented further belongs to the key above it. */
    while (text.len) {
        struct slice raw = slice_take_item(&text, '\n'), line = slice_trim(raw);
        if (line.len == 0 || line.at[0] == '#' || line.at[0] == ';' ||
            (size_t)(line.at - raw.at) > key_indent)
            continue;
        if (line.at[0] == '[') {
            inside = is_section_of(line, in_config, profile);
            key_indent = SIZE_MAX;
            if (inside && !key)
                return line;
            continue;
        }
        key_indent = (size_t)(line.at - raw.at);
        size_t end = LESSER(slice_find_byte(line, '='), slice_find_byte(line, ':'));
        if (inside && slice_equal_nocase(slice_trim(slice_first(line, end)), slice_of(key)))
            return slice_trim(slice_after(line, end + 1));
    }
    return (struct slice){0};
}

struct slice aws_profile_get(const struct aws_files *files, struct slice profile, const char *key)
{
    struct slice value = find(files->credentials, false, profile, key);
    return value.len ? value : find(files->config, true, profile, key);
}

bool aws_profile_exists(const struct aws_files *files, struct slice profile)
{
    return aws_profile_get(files, profile, NULL).len > 0;
}
