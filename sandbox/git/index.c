#include "sandbox/git/index.h"

#include "sandbox/git/files.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>

enum {
    STATUS_BYTES = 40,
    CHANGED_AT = 8, /* Offsets in the status. */
    MODE_AT = 24,
    ALIGNMENT = 8,
    FLAG_EXTENDED = 0x4000,
    FLAG_STAGE = 0x3000,
    FLAG_LENGTH = 0x0fff,
    EXTENDED_SKIP_WORKTREE = 0x4000,
    EXTENDED_INTENT_TO_ADD = 0x2000,
};

static uint32_t number_at(struct slice bytes, size_t offset)
{
    uint32_t value;
    bytes = slice_after(bytes, offset);
    return slice_take_u32(&bytes, &value) ? value : 0;
}

/* Version 4 stores how much of the previous path to drop, and then what follows. */
static bool take_shortened_path(struct git_index *index, struct slice *rest, struct slice previous,
                                struct slice *path)
{
    size_t dropped = 0;
    for (uint8_t byte;; dropped++) {
        if (!slice_take_u8(rest, &byte) || dropped > PATH_MAX)
            return false;
        dropped = dropped << 7 | (byte & 0x7f);
        if (!(byte & 0x80))
            break;
    }
    struct slice end;
    if (dropped > previous.len || !slice_take_until(rest, '\0', &end))
        return false;
    *path = arena_printf(&index->arena, "%.*s%.*s",
                         SLICE_ARG(slice_first(previous, previous.len - dropped)), SLICE_ARG(end));
    return !index->arena.failed;
}

static bool take_entry(struct git_index *index, struct slice *rest, uint32_t version,
                       size_t id_bytes)
{
    struct git_entry *entry = &index->entries[index->count];
    struct slice previous = index->count ? entry[-1].path : SLICE(""), padding;
    size_t before = rest->len;
    if (!slice_take(rest, STATUS_BYTES, &entry->status) ||
        !slice_take(rest, id_bytes, &entry->id) || !slice_take_u16(rest, &entry->flags) ||
        ((entry->flags & FLAG_EXTENDED) && !slice_take_u16(rest, &entry->extended_flags)))
        return false;
    entry->mode = number_at(entry->status, MODE_AT);
    entry->flags &= (uint16_t) ~(FLAG_EXTENDED | FLAG_LENGTH);
    entry->extended_flags &= EXTENDED_SKIP_WORKTREE | EXTENDED_INTENT_TO_ADD;
    if (version == 4)
        return take_shortened_path(index, rest, previous, &entry->path);
    return slice_take_until(rest, '\0', &entry->path) &&
           slice_take(rest, -(before - rest->len) % ALIGNMENT, &padding);
}

static bool is_in_order(const struct git_index *index)
{
    for (size_t i = 1; i < index->count; i++) {
        const struct git_entry *first = &index->entries[i - 1], *second = first + 1;
        int order = strcmp(first->path.at, second->path.at);
        int stage = first->flags & FLAG_STAGE;
        if (order > 0 || (order == 0 && (!stage || stage >= (second->flags & FLAG_STAGE))))
            return false;
    }
    return true;
}

/* Of the file's content, which `index->bytes` holds. */
static bool git_index_parse(struct git_index *index, size_t id_bytes)
{
    struct slice rest = buf_slice(&index->bytes), name, data;
    uint32_t version, count, len;
    if (!slice_take_prefix(&rest, SLICE("DIRC")) || !slice_take_u32(&rest, &version) ||
        version < 2 || version > 4 || !slice_take_u32(&rest, &count) ||
        count > rest.len / (STATUS_BYTES + id_bytes))
        return false;
    index->entries = must_calloc((size_t)count + 1, sizeof *index->entries);
    for (size_t path_bytes = 0; index->count < count; index->count++)
        if (!take_entry(index, &rest, version, id_bytes) ||
            (path_bytes += index->entries[index->count].path.len) > GIT_FILE_MAX_BYTES)
            return false;
    while (rest.len > id_bytes) {
        if (!slice_take(&rest, 4, &name) || !slice_take_u32(&rest, &len) ||
            !slice_take(&rest, len, &data))
            return false;
        index->partial |= name.at[0] < 'A' || name.at[0] > 'Z';
    }
    return rest.len == id_bytes && (index->partial || is_in_order(index));
}

bool git_index_read(struct git_index *index, int directory, const char *path, size_t id_bytes)
{
    struct stat status;
    if (fstatat(directory, path, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !git_read(directory, path, &index->bytes))
        return errno == ENOENT;
    if (!git_index_parse(index, id_bytes)) {
        errno = EBADMSG;
        return false;
    }
    /* Git does not trust the status of a file that is as new as the index. Writing the index again
     * would make it trusted, so it is forgotten. */
    for (size_t i = 0; i < index->count; i++)
        if (number_at(index->entries[i].status, CHANGED_AT) >= status.st_mtime)
            index->entries[i].status.len = 0;
    return true;
}

static void add_entry(struct buf *out, const struct git_entry *entry)
{
    static const char zeros[STATUS_BYTES];
    size_t start = out->len;
    struct slice status = entry->status.len ? entry->status : (struct slice){zeros, sizeof zeros};
    buf_add(out, slice_first(status, MODE_AT));
    buf_add_u32(out, entry->mode);
    buf_add(out, slice_after(status, MODE_AT + sizeof entry->mode));
    buf_add(out, entry->id);
    buf_add_u16(out, (uint16_t)(entry->flags | (entry->extended_flags ? FLAG_EXTENDED : 0) |
                                LESSER(entry->path.len, FLAG_LENGTH)));
    if (entry->extended_flags)
        buf_add_u16(out, entry->extended_flags);
    buf_add(out, entry->path);
    buf_add(out, (struct slice){zeros, ALIGNMENT - (out->len - start) % ALIGNMENT});
}

bool git_index_write(const struct git_index *index, int directory, const char *path,
                     size_t id_bytes)
{
    AUTO_BUF struct buf out = {0};
    bool extended = false;
    for (size_t i = 0; i < index->count; i++)
        extended |= index->entries[i].extended_flags != 0;
    buf_add_text(&out, "DIRC");
    buf_add_u32(&out, extended ? 3 : 2);
    buf_add_u32(&out, (uint32_t)index->count);
    for (size_t i = 0; i < index->count; i++)
        add_entry(&out, &index->entries[i]);
    unsigned char sum[EVP_MAX_MD_SIZE];
    bool summed = EVP_Digest(buf_slice(&out).at, out.len, sum, NULL,
                             id_bytes == GIT_SHA1_BYTES ? EVP_sha1() : EVP_sha256(), NULL);
    buf_add(&out, (struct slice){(char *)sum, id_bytes});
    errno = ENOMEM;
    return summed && !out.failed && git_write(directory, path, buf_slice(&out));
}

void git_index_free(struct git_index *index)
{
    arena_free(&index->arena);
    buf_free(&index->bytes);
    free(index->entries);
    *index = (struct git_index){0};
}

bool git_stages_equal(struct git_stages a, struct git_stages b)
{
    for (size_t i = 0; a.count == b.count && i < a.count; i++)
        if (a.at[i].mode != b.at[i].mode || a.at[i].flags != b.at[i].flags ||
            a.at[i].extended_flags != b.at[i].extended_flags ||
            !slice_equal(a.at[i].id, b.at[i].id))
            return false;
    return a.count == b.count;
}

struct git_stages git_stages_take(struct git_stages *rest, struct slice path)
{
    for (; rest->count && strcmp(rest->at->path.at, path.at) < 0; rest->count--)
        rest->at++;
    struct git_stages taken = {rest->at, 0};
    for (; rest->count && slice_equal(rest->at->path, path); rest->at++, rest->count--)
        taken.count++;
    return taken;
}

size_t git_index_merge(struct git_index *merged, const struct git_index *base,
                       const struct git_index *source, const struct git_index *target,
                       git_index_judge *judge, void *owner)
{
    struct git_stages rest[] = {{base->entries, base->count},
                                {source->entries, source->count},
                                {target->entries, target->count}};
    merged->entries = must_calloc(source->count + target->count + 1, sizeof *merged->entries);
    for (size_t taken_count = 0;;) {
        struct slice path = {0};
        for (size_t i = 0; i < COUNT_OF(rest); i++)
            if (rest[i].count && (!path.at || strcmp(rest[i].at->path.at, path.at) < 0))
                path = rest[i].at->path;
        if (!path.at)
            return taken_count;
        struct git_stages old = git_stages_take(&rest[0], path),
                          new = git_stages_take(&rest[1], path),
                          own = git_stages_take(&rest[2], path);
        bool takes = !git_stages_equal(old, new) && judge(owner, path, old, new, own);
        struct git_stages chosen = takes ? new : own;
        taken_count += takes;
        for (size_t i = 0; i < chosen.count; i++) {
            merged->entries[merged->count] = chosen.at[i];
            /* The other side's status could make a changed file look unchanged. */
            if (takes)
                merged->entries[merged->count].status.len = 0;
            merged->count++;
        }
    }
}

bool git_path_is_safe(struct slice path)
{
    if (!path.len || path.len >= PATH_MAX || slice_ends(path, SLICE("/")))
        return false;
    while (path.len) {
        struct slice name = slice_take_item(&path, '/');
        if (!name.len || slice_equal(name, SLICE(".")) || slice_equal(name, SLICE("..")))
            return false;
        /* Some file systems ignore case and these endings, and have short names. */
        while (slice_ends(name, SLICE(".")) || slice_ends(name, SLICE(" ")))
            name.len--;
        if (slice_equal_nocase(name, SLICE(".git")) || slice_equal_nocase(name, SLICE("git~1")))
            return false;
    }
    return true;
}

bool git_entry_is_safe(const struct git_entry *entry)
{
    if (entry->mode == S_IFLNK && slice_equal_nocase(entry->path, SLICE(".gitmodules")))
        return false;
    return git_path_is_safe(entry->path) &&
           (entry->mode == (S_IFREG | 0644) || entry->mode == (S_IFREG | 0755) ||
            entry->mode == S_IFLNK || entry->mode == GIT_MODE_GITLINK);
}
