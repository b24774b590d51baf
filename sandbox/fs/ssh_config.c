#include "sandbox/fs/ssh_config.h"

#include "base/file.h"
#include "sandbox/fs/tree.h"
#include "sandbox/plan.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define INCLUDES "/etc/ssh/ssh_config.d"
#define COPIES SANDBOX_OWN_DIRECTORY "/ssh_config.d"

/* One that the sandbox cannot read is left out. */
static bool copy_one(const char *name, size_t *count, struct problem *problem)
{
    AUTO_FREE char *from = path_join(INCLUDES, name);
    AUTO_FREE char *to = path_join(COPIES, name);
    AUTO_BUF struct buf text = {0};
    struct stat status;
    if (stat(from, &status) != 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_IROTH) ||
        !file_read(from, MIB, &text, problem))
        return true;
    return ((*count)++ || directory_make(COPIES, 0755, problem)) &&
           file_write(to, buf_slice(&text), 0644, FILE_KEEP_EXISTING, problem);
}

bool ssh_config_copy_includes(struct problem *problem)
{
    struct stat status;
    DIR *includes = stat(INCLUDES, &status) == 0 && status.st_uid != 0 ? opendir(INCLUDES) : NULL;
    if (!includes)
        return true;
    size_t count = 0;
    bool copied = true;
    for (struct dirent *entry; copied && (entry = readdir(includes));)
        copied = entry->d_type == DT_DIR || copy_one(entry->d_name, &count, problem);
    closedir(includes);
    return copied &&
           (!count || tree_attach(tree_copy(AT_FDCWD, COPIES, TREE_READ_ONLY), INCLUDES) ||
            problem_errno(problem, "cannot mount over " INCLUDES));
}
