#include "sandbox/fs/pins.h"

#include "sandbox/fs/root.h"
#include "sandbox/fs/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

enum { NAME_BYTES = 40 };

static bool shut(int point)
{
    return tree_attach_at(tree_copy(AT_FDCWD, ROOT_SHUT_DIRECTORY, TREE_READ_ONLY), point);
}

int pins_open(void)
{
    int pins = tree_new("tmpfs", NAMES("mode", "0700"), TREE_WRITABLE);
    if (pins >= 0 &&
        (move_mount(pins, "", AT_FDCWD, ROOT_PIN_DIRECTORY, MOVE_MOUNT_F_EMPTY_PATH) != 0 ||
         !shut(pins)))
        close_descriptor(&pins);
    return pins;
}

bool pins_add(int pins, int directory)
{
    struct stat status;
    if (fstat(directory, &status) != 0)
        return false;
    /* The copy holds on to the inode, so its number is not used again. */
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%llx-%llx", (unsigned long long)status.st_dev,
             (unsigned long long)status.st_ino);
    if (mkdirat(pins, name, 0) != 0)
        return errno == EEXIST;
    AUTO_CLOSE int copy = tree_copy(directory, "", TREE_READ_ONLY);
    return copy >= 0 && move_mount(copy, "", pins, name, MOVE_MOUNT_F_EMPTY_PATH) == 0 &&
           shut(copy);
}
