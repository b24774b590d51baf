#include "sandbox/changes/protected.h"

#include "sandbox/fs/masks.h"

const char *protected_why(struct slice masks, const char *workspace, const char *path)
{
    for (struct slice record; slice_take_until(&masks, '\0', &record);) {
        const char *masked = path_beneath(slice_after(record, 1).at, workspace);
        if (!masked || (masked[0] && !path_beneath(path, masked + 1)))
            continue;
        if (record.at[0] == MASK_HIDE)
            return "it is one of yett's private files";
        if (record.at[0] == MASK_READ_ONLY)
            return "the host obeys it (for git's files, --writable-git lifts this)";
    }
    return NULL;
}
