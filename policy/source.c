#include "policy/source.h"

#include "base/file.h"

#include <errno.h>
#include <unistd.h>

/* The encoding is a run of records: a tag, a 32-bit length, and that many bytes. Tags below these
 * are entry kinds. */
enum { TAG_NAME = SOURCE_REGISTRY + 1, TAG_PATH, TAG_HOME, TAG_LEARN, TAG_FORWARDS, TAG_TEXT };

static const char *keep(struct policy_source *source, struct slice text)
{
    return text.len ? arena_copy(&source->arena, text).at : "";
}

static bool read_text_of(const char *path, struct buf *text, struct problem *problem)
{
    if (file_read(path, POLICY_MAX_BYTES, text, problem))
        return true;
    if (errno == EFBIG)
        problem_set(problem, "%s:1:1: the policy is larger than %d MiB; make it smaller", path,
                    POLICY_MAX_BYTES / MIB);
    return false;
}

bool policy_source_read(struct policy_source *source, const char *path, struct problem *problem)
{
    /* Links are not resolved, so that a reload follows one that has been pointed elsewhere. */
    AUTO_FREE char *directory = path[0] == '/' ? NULL : getcwd(NULL, 0);
    if (path[0] != '/' && !directory)
        return problem_errno(problem, "cannot find the working directory, to read %s", path);
    AUTO_FREE char *absolute = path_join(directory ? directory : "/", path);
    const char *home = getenv("HOME");
    source->name = keep(source, slice_of(path));
    source->path = keep(source, slice_of(absolute));
    source->home = home && home[0] == '/' ? keep(source, slice_of(home)) : NULL;
    return read_text_of(path, &source->text, problem);
}

bool policy_source_reread(struct policy_source *source, struct problem *problem)
{
    if (source->path) {
        struct buf text = {0};
        if (!read_text_of(source->path, &text, problem)) {
            buf_free(&text);
            return false;
        }
        buf_free(&source->text);
        source->text = text;
    }
    /* A fresh arena, or a process that reloads for months would grow. */
    struct policy_source fresh = {
        .text = source->text, .learn = source->learn, .forwards = source->forwards};
    fresh.name = source->name ? keep(&fresh, slice_of(source->name)) : NULL;
    fresh.path = source->path ? keep(&fresh, slice_of(source->path)) : NULL;
    fresh.home = source->home ? keep(&fresh, slice_of(source->home)) : NULL;
    for (const struct source_entry *entry = source->entries; entry; entry = entry->next)
        if (entry->kind != SOURCE_REGISTRY)
            policy_source_add(&fresh, entry->kind, entry->text);
    if (fresh.arena.failed) {
        arena_free(&fresh.arena);
        return problem_set(problem, "out of memory while reading the policy");
    }
    arena_free(&source->arena);
    *source = fresh;
    return true;
}

void policy_source_set_text(struct policy_source *source, const char *name, struct slice text)
{
    source->name = keep(source, slice_of(name));
    buf_truncate(&source->text, 0);
    buf_add(&source->text, text);
}

static void add_entry(struct policy_source *source, enum source_entry_kind kind, struct slice text)
{
    struct source_entry *entry = ARENA_NEW(&source->arena, struct source_entry, 1);
    const char *copy = keep(source, text);
    if (!entry || !copy)
        return;
    *entry = (struct source_entry){.kind = kind, .text = copy};
    *(source->last_entry ? &source->last_entry->next : &source->entries) = entry;
    source->last_entry = entry;
}

void policy_source_add(struct policy_source *source, enum source_entry_kind kind, const char *text)
{
    add_entry(source, kind, slice_of(text));
}

static void put_record(struct buf *out, int tag, struct slice bytes)
{
    buf_add_byte(out, (char)tag);
    buf_add_u32(out, (uint32_t)bytes.len);
    buf_add(out, bytes);
}

void policy_source_encode(const struct policy_source *source, struct buf *out)
{
    if (source->name)
        put_record(out, TAG_NAME, slice_of(source->name));
    if (source->path)
        put_record(out, TAG_PATH, slice_of(source->path));
    if (source->home)
        put_record(out, TAG_HOME, slice_of(source->home));
    if (source->learn)
        put_record(out, TAG_LEARN, SLICE(""));
    if (source->forwards)
        put_record(out, TAG_FORWARDS, SLICE(""));
    for (const struct source_entry *entry = source->entries; entry; entry = entry->next)
        put_record(out, entry->kind, slice_of(entry->text));
    put_record(out, TAG_TEXT, buf_slice(&source->text));
}

bool policy_source_decode(struct policy_source *source, struct slice bytes, struct problem *problem)
{
    source->decoded = true;
    uint8_t tag;
    uint32_t len;
    struct slice value;
    while (slice_take_u8(&bytes, &tag) && tag <= TAG_TEXT && slice_take_u32(&bytes, &len) &&
           slice_take(&bytes, len, &value)) {
        if (tag == TAG_TEXT && !bytes.len) { /* It comes last, so a cut encoding lacks it. */
            buf_add(&source->text, value);
            return true;
        }
        if (tag == TAG_NAME)
            source->name = keep(source, value);
        else if (tag == TAG_PATH)
            source->path = keep(source, value);
        else if (tag == TAG_HOME)
            source->home = keep(source, value);
        else if (tag == TAG_LEARN)
            source->learn = true;
        else if (tag == TAG_FORWARDS)
            source->forwards = true;
        else if (tag < TAG_NAME)
            add_entry(source, tag, value);
    }
    return problem_set(problem, "the encoded policy is damaged");
}

void policy_source_free(struct policy_source *source)
{
    arena_free(&source->arena);
    buf_free(&source->text);
    *source = (struct policy_source){0};
}
