#include "sandbox/fs/user_account.h"

#include "base/file.h"
#include "sandbox/fs/image_files.h"
#include "sandbox/fs/tree.h"

#include <fcntl.h>
#include <unistd.h>

enum { ACCOUNTS_BYTES = 16 * MIB, LAST_ID = 60000 };

/* Whether a line of /etc/passwd or /etc/group has this as its field, counted from 0. */
static bool has_field(const struct buf *accounts, unsigned field, const char *text)
{
    for (struct slice rest = buf_slice(accounts); rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        for (unsigned i = 0; i < field; i++)
            slice_take_item(&line, ':');
        if (slice_equal(slice_take_item(&line, ':'), slice_of(text)))
            return true;
    }
    return false;
}

static unsigned free_id(const struct buf *users, const struct buf *groups)
{
    unsigned id = SANDBOX_UID;
    for (char text[sizeof "4294967295"]; id < LAST_ID; id++) {
        snprintf(text, sizeof text, "%u", id);
        if (!has_field(users, 2, text) && !has_field(groups, 2, text))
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

bool user_account_add_to_image(const struct plan *plan, struct problem *problem)
{
    AUTO_BUF struct buf users = {0};
    AUTO_BUF struct buf groups = {0};
    AUTO_BUF struct buf user = {0};
    AUTO_BUF struct buf group = {0};
    image_file_read("/etc/passwd", ACCOUNTS_BYTES, &users);
    image_file_read("/etc/group", ACCOUNTS_BYTES, &groups);
    if (has_field(&users, 0, MANAGED_USER))
        return true;
    unsigned id = user_has_range(&plan->user) ? free_id(&users, &groups) : 0;
    if (!has_field(&users, 0, "root"))
        buf_add_text(&user, "root:x:0:0:root:/root:/bin/sh\n");
    buf_printf(&user, MANAGED_USER ":x:%u:%u::" MANAGED_HOME ":%s\n", id, id,
               image_file_exists("/bin/bash") ? "/bin/bash" : "/bin/sh");
    buf_printf(&group, MANAGED_USER ":x:%u:\n", id);
    AUTO_CLOSE int homes = image_file_make_directory("/home", 0, 0);
    AUTO_CLOSE int home = image_file_make_directory(MANAGED_HOME, id, id);
    return (homes >= 0 && home >= 0 && add_line("/etc/passwd", buf_text(&user)) &&
            (has_field(&groups, 0, MANAGED_USER) || add_line("/etc/group", buf_text(&group))) &&
            (!image_file_exists("/etc/shadow") ||
             add_line("/etc/shadow", MANAGED_USER ":*:::::::\n")) &&
            image_file_replace("/etc/sudoers.d/" MANAGED_USER,
                               SLICE(MANAGED_USER " ALL=(ALL:ALL) NOPASSWD: ALL\n"), 0, 0)) ||
           problem_errno(problem, "cannot add the user `" MANAGED_USER "` to the image");
}

void user_account_furnish_home(void)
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
