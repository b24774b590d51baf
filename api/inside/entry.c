#include "api/inside/entry.h"

#include "api/inside/rpc.h"
#include "base/clock.h"
#include "base/encoding.h"

#include <errno.h>
#include <sys/stat.h>

#define LAST_SECOND 253402300799 /* Of the year 9999, where a protobuf Timestamp ends. */

const char *path_from_home(const char *path)
{
    if (path[0] == '~' && (!path[1] || path[1] == '/'))
        path += 1 + strspn(path + 1, "/");
    return path[0] ? path : ".";
}

struct guest_request file_request(enum guest_operation operation, const char *user,
                                  const char *path)
{
    return (struct guest_request){
        .operation = operation,
        .flags = GUEST_FULL_PATHS | GUEST_ANY_FILE,
        .user = user && user[0] ? user : NULL,
        .directory = path[0] == '/' ? "/" : "~",
        .path = path_from_home(path),
        .attribute_prefix = METADATA_PREFIX,
    };
}

static unsigned status_of(uint64_t error)
{
    switch (error) {
    case ENOENT:
        return 404;
    case EISDIR:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
    case EINVAL:
        return 400;
    case EACCES:
    case EPERM:
    case EROFS:
        return 403;
    case EAGAIN:
    case EMFILE:
        return 429;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return 507;
    default:
        return 500;
    }
}

void file_fail(struct api_request *r, const struct guest_result *result)
{
    api_fail(r, result_lacks_user(result) ? 401 : status_of(result->error), "%s", result->message);
}

static void add_member(struct buf *out, const char *name, const char *text)
{
    buf_printf(out, ",\"%s\":", name);
    json_quote(out, slice_of(text));
}

static void add_common(struct buf *out, const struct guest_record *entry)
{
    const char *slash = strrchr(entry->full_path, '/');
    buf_add_text(out, "{\"name\":");
    json_quote(out, slice_of(slash && slash[1] ? slash + 1 : entry->full_path));
    add_member(out, "path", entry->full_path);
    const char *separator = ",\"metadata\":{";
    struct slice rest = entry->attributes;
    for (const char *pair; (pair = guest_list_take(&rest)); separator = ",") {
        struct slice value = slice_of(pair);
        buf_add_text(out, separator);
        json_quote(out, slice_take_item(&value, '='));
        buf_add_byte(out, ':');
        json_quote(out, value);
    }
    if (entry->attributes.len)
        buf_add_byte(out, '}');
}

void entry_describe_upload(struct buf *out, const struct guest_record *entry)
{
    add_common(out, entry);
    buf_add_text(out, ",\"type\":\"file\"}");
}

/* As Go prints a mode, which is what E2B's clients get. */
static void add_permissions(struct buf *out, mode_t mode)
{
    const char *kind = S_ISDIR(mode)    ? "d"
                       : S_ISLNK(mode)  ? "L"
                       : S_ISFIFO(mode) ? "p"
                       : S_ISSOCK(mode) ? "S"
                       : S_ISCHR(mode)  ? "Dc"
                       : S_ISBLK(mode)  ? "D"
                                        : "-";
    buf_printf(out, ",\"permissions\":\"%s", kind);
    for (unsigned i = 0; i < 9; i++)
        buf_add_byte(out, (char)(mode & (0400U >> i) ? "rwx"[i % 3] : '-'));
    buf_add_byte(out, '"');
}

void entry_describe(struct buf *out, const struct guest_record *entry)
{
    /* A link counts as what it leads to, if that is there. */
    mode_t mode = (mode_t)(entry->target_mode ? entry->target_mode : entry->mode);
    add_common(out, entry);
    buf_printf(out, ",\"type\":\"FILE_TYPE_%s\",\"size\":\"%llu\",\"mode\":%u",
               S_ISDIR(mode)   ? "DIRECTORY"
               : S_ISLNK(mode) ? "SYMLINK"
                               : "FILE",
               (unsigned long long)entry->size, mode & 0777);
    add_permissions(out, (mode_t)entry->mode);
    add_member(out, "owner", entry->owner);
    add_member(out, "group", entry->group);
    if (entry->modified_seconds <= LAST_SECOND) {
        char time[RFC3339_BYTES];
        rfc3339_format(
            (int64_t)(entry->modified_seconds * 1000 + entry->modified_nanoseconds / 1000000),
            time);
        buf_printf(out, ",\"modifiedTime\":\"%.*s\"", RFC3339_BYTES, time);
    }
    if (S_ISLNK(entry->mode))
        add_member(out, "symlinkTarget", entry->link_target);
    buf_add_byte(out, '}');
}
