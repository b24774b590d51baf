#include "sandbox/fs/user_account.h"

#include "base/file.h"
#include "sandbox/fs/image_files.h"
#include "sandbox/fs/tree.h"

#include <fcntl.h>
#include <unistd.h>

enum { ACCOUNTS_BYTES = 16 * MIB, LAST_ID = 60000 };

static struct slice field_of(struct slice line, unsigned field)
{
    for (unsigned i = 0; i < field; i++)
        slice_take_item(&line, ':');
    return slice_take_item(&line, ':');
}

/* The line of /etc/passwd or /etc/group that has this as its field, counted from 0; or empty. */
static struct slice find_line(const struct buf *accounts, unsigned field, const char *text)
{
    for (struct slice rest = buf_slice(accounts); rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        if (slice_equal(field_of(line, field), slice_of(text)))
            return line;
    }
    return (struct slice){0};
}

static bool has_field(const struct buf *accounts, unsigned field, const char *text)
{
    return find_line(accounts, field, text).len > 0;
}

static unsigned free_id(const struct buf *users, const struct buf *groups)
{
    unsigned id = SANDBOX_UID;
    for (char text[sizeof "4294967295"]; id < LAST_ID; id++) {
        snprintf(text, sizeof text, "%u", id);
        struct slice group = field_of(find_line(groups, 2, text), 0);
        if (!has_field(users, 2, text) && (!group.len || slice_equal(group, SLICE(MANAGED_USER))))
            break;
    }
    return id;
}

static bool add_line(const char *path, const char *line)
{
    AUTO_BUF struct buf seen = {0};
    return image_file_exists(path) ? image_file_append(path, slice_of(line), &seen)
                                   : image_file_replace(path, slice_of(line), 0, 0);
}

static bool add_to_passwd(const struct buf *users, unsigned id)
{
    AUTO_BUF struct buf lines = {0};
    if (!has_field(users, 0, "root"))
        buf_add_text(&lines, "root:x:0:0:root:/root:/bin/sh\n");
    buf_printf(&lines, MANAGED_USER ":x:%u:%u::" MANAGED_HOME ":%s\n", id, id,
               image_file_exists("/bin/bash") ? "/bin/bash" : "/bin/sh");
    return add_line("/etc/passwd", buf_text(&lines));
}

static bool ensure_home(unsigned uid, unsigned gid)
{
    if (image_file_exists(MANAGED_HOME))
        return true;
    AUTO_CLOSE int homes = image_file_make_directory("/home", 0, 0);
    AUTO_CLOSE int home = image_file_make_directory(MANAGED_HOME, uid, gid);
    return homes >= 0 && home >= 0;
}

static bool ensure_shadow(void)
{
    AUTO_BUF struct buf shadow = {.sensitive = true};
    image_file_read("/etc/shadow", ACCOUNTS_BYTES, &shadow);
    return !image_file_exists("/etc/shadow") || has_field(&shadow, 0, MANAGED_USER) ||
           add_line("/etc/shadow", MANAGED_USER ":*:::::::\n");
}

/* Each part is added by itself, since a snapshot keeps only those that the sandbox changed. */
bool user_account_add_to_image(const struct plan *plan, struct problem *problem)
{
    static const char sudoers[] = "/etc/sudoers.d/" MANAGED_USER;
    AUTO_BUF struct buf users = {0};
    AUTO_BUF struct buf groups = {0};
    AUTO_BUF struct buf group = {0};
    image_file_read("/etc/passwd", ACCOUNTS_BYTES, &users);
    image_file_read("/etc/group", ACCOUNTS_BYTES, &groups);
    struct slice known = find_line(&users, 0, MANAGED_USER);
    struct slice known_group = find_line(&groups, 0, MANAGED_USER);
    uint64_t uid = 0, gid = 0;
    if (user_has_range(&plan->user) && known.len) {
        if (!slice_to_u64(field_of(known, 2), &uid) || !slice_to_u64(field_of(known, 3), &gid))
            return true; /* The guest reports it. */
    } else if (user_has_range(&plan->user)) {
        uid = gid = free_id(&users, &groups);
    }
    buf_printf(&group, MANAGED_USER ":x:%u:\n", (unsigned)gid);
    return ((known.len || add_to_passwd(&users, (unsigned)uid)) &&
            (known_group.len || add_line("/etc/group", buf_text(&group))) &&
            ensure_home((unsigned)uid, (unsigned)gid) && ensure_shadow() &&
            (image_file_exists(sudoers) ||
             image_file_replace(sudoers, SLICE(MANAGED_USER " ALL=(ALL:ALL) NOPASSWD: ALL\n"), 0,
                                0))) ||
           problem_errno(problem, "cannot add the user `" MANAGED_USER "` to the image");
}

void user_account_populate_home(void)
{
    struct problem ignored;
    UNUSED bool written =
        file_write(MANAGED_HOME "/.profile", SLICE("PATH=\"$HOME/.local/bin:$PATH\"\n"), 0644,
                   FILE_KEEP_EXISTING, &ignored);
    if (access("/usr/bin/python", X_OK) == 0 || access("/usr/local/bin/python", X_OK) == 0 ||
        access("/usr/bin/python3", X_OK) != 0)
        return;
    AUTO_CLOSE int programs = tree_make_point(MANAGED_HOME "/.local/bin", true);
    UNUSED int linked = symlinkat("/usr/bin/python3", programs, "python");
}
