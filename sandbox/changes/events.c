#include "sandbox/changes/events.h"

void change_events_write(const struct change_list *list, const char *directory,
                         struct audit_log *log, const char *sandbox)
{
    static const char *const names[] = {
        [CHANGE_CREATED] = "created", [CHANGE_CHANGED] = "changed", [CHANGE_DELETED] = "deleted"};
    AUTO_BUF struct buf path = {0};
    size_t listed = LESSER(list->count, CHANGES_MAX_EVENTS);
    for (size_t i = 0; i < listed; i++) {
        const struct change *change = &list->changes[i];
        buf_truncate(&path, 0);
        buf_printf(&path, "%s/%s", directory, change->path);
        audit_begin(log, "file", sandbox);
        audit_string(log, "change", names[change->kind]);
        audit_text(log, "path", buf_slice(&path));
        if (change->kind != CHANGE_DELETED && !S_ISDIR(change->mode))
            audit_number(log, "size", (int64_t)change->size);
        audit_end(log);
    }
    uint64_t unlisted = list->count - listed + list->unread;
    if (!unlisted)
        return;
    audit_begin(log, "file", sandbox);
    audit_string(log, "change", "unlisted");
    audit_string(log, "path", directory[0] ? directory : "/");
    audit_number(log, "count", (int64_t)unlisted);
    audit_end(log);
}
