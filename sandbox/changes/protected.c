#include "sandbox/changes/protected.h"

#include "sandbox/fs/masks.h"

const char *protected_why(struct slice masks, const char *workspace, const struct change *change)
{
    const char *path = change->path;
    for (struct slice record; slice_take_until(&masks, '\0', &record);) {
        const char *masked = path_beneath(slice_after(record, 1).at, workspace);
        if (!masked || (masked[0] && !path_beneath(path, masked + 1)))
            continue;
        if (record.at[0] == MASK_HIDE)
            return "it is one of yett's private files";
        bool redirects = record.at[0] == MASK_PIN && S_ISLNK(change->mode) && masked[0] &&
                         strcmp(path, masked + 1) == 0;
        if (redirects)
            return "it leads to a protected file, and so cannot become a link";
        if (record.at[0] == MASK_READ_ONLY)
            return "the host obeys it (for git's files, --writable-git lifts this)";
    }
    return NULL;
}
