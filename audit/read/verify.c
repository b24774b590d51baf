/* Lines wait in `pending` until a link arrives. The link covers as many of the latest as it has
 * checksums. Any before those are covered by nothing, which is an alteration unless the link says
 * that its writer found them there. The first alteration ends the check. */
#include "audit/read/verify.h"

#include "audit/read/reader.h"
#include "base/table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

enum { CHUNK_BYTES = 64 * KIB, PENDING_LINES = 2 * LINK_LINES, PENDING_BYTES = 4 * MIB };

struct place {
    const char *path; /* NULL for no place. */
    uint64_t line;
};

#define PLACE "%s:%" PRIu64
#define PLACE_ARG(place) (place).path, (place).line

struct writer {
    struct table_entry entry;
    char id[LINK_ID_DIGITS];
    uint64_t lines;
    struct link_hash hash;
    struct place last;
    bool closed;
};

struct verifier {
    const struct verify_request *request;
    enum verify_outcome outcome; /* VERIFY_WHOLE while the check goes on. */
    struct problem *finding;
    struct place here;
    bool in_first_file, has_event, begins_rotated;
    uint64_t lines, links, signed_links, unchained_lines;
    struct place first_unchained, torn;

    struct buf pending;                 /* Each line with a newline. */
    struct place places[PENDING_LINES]; /* A ring, by `pending_seen`. */
    uint64_t pending_seen, pending_kept;
    struct place pending_start, damaged_link;

    struct table writers;
    struct link_hash recent[VERIFY_RECENT_LINKS]; /* A ring, by `links`. */
};

static bool altered(struct verifier *v, struct place place, const char *what)
{
    v->outcome = VERIFY_ALTERED;
    return problem_set(v->finding, PLACE ": %s", PLACE_ARG(place), what);
}

/* The place of the line that is `back` lines before the present one, or of the earliest pending. */
static struct place place_before(const struct verifier *v, uint64_t back)
{
    back = LESSER(back, v->pending_kept);
    return back ? v->places[(v->pending_seen - back) % PENDING_LINES] : v->here;
}

static struct slice last_pending(const struct verifier *v, uint64_t count)
{
    struct slice rest = buf_slice(&v->pending);
    for (uint64_t i = count; i < v->pending_kept; i++)
        slice_take_item(&rest, '\n');
    return rest;
}

static void add_pending(struct verifier *v, struct slice line)
{
    if (!v->pending_seen)
        v->pending_start = v->here;
    if (!v->damaged_link.path && slice_find(line, SLICE("\"chain\":")) < line.len)
        v->damaged_link = v->here;
    while (v->pending_kept == PENDING_LINES || v->pending.len > PENDING_BYTES) {
        buf_drop(&v->pending, slice_find_byte(buf_slice(&v->pending), '\n') + 1);
        v->pending_kept--;
    }
    must_have(buf_reserve(&v->pending, line.len + 1));
    buf_add(&v->pending, line);
    buf_add_byte(&v->pending, '\n');
    v->places[v->pending_seen++ % PENDING_LINES] = v->here;
    v->pending_kept++;
}

static size_t lines_of(const struct chain_link *link)
{
    return link->sums.len / LINK_SUM_DIGITS;
}

/* The index of the first checksum that does not match, taking the batch to start `back` lines
 * before the link; or SIZE_MAX. */
static size_t first_difference(const struct verifier *v, const struct chain_link *link, size_t back)
{
    struct slice rest = last_pending(v, back), sums = link->sums, expected;
    for (size_t i = 0; i <= back; i++) {
        char sum[LINK_SUM_DIGITS];
        link_sum(i < back ? link_event_of(slice_take_item(&rest, '\n')) : link->event, sum);
        if (!slice_take(&sums, sizeof sum, &expected) ||
            !slice_equal(expected, (struct slice){sum, sizeof sum}))
            return i;
    }
    return SIZE_MAX;
}

static bool name_changed_line(struct verifier *v, const struct chain_link *link)
{
    size_t before = lines_of(link) - 1;
    size_t back = link->gap ? LESSER(before, v->pending_kept) : v->pending_kept;
    size_t index = first_difference(v, link, back);
    if (index != SIZE_MAX)
        return altered(v, place_before(v, back - index),
                       back == before  ? "this line has been changed or moved"
                       : back < before ? "a line has been removed or moved from here"
                                       : "this line has been added or moved");
    if (!back)
        return altered(v, v->here, "this line has been changed");
    v->outcome = VERIFY_ALTERED;
    return problem_set(v->finding,
                       PLACE ": this line, or one of the %zu before it, has been changed",
                       PLACE_ARG(v->here), back);
}

static bool name_missing_lines(struct verifier *v, const struct chain_link *link, const char *what)
{
    if (v->damaged_link.path && !link->gap)
        return altered(v, v->damaged_link, "this line's link has been changed");
    return altered(v, place_before(v, lines_of(link) - 1), what);
}

/* Old files are deleted in time, so the first file may begin with a chain that is under way. */
static bool may_begin_rotated(const struct verifier *v, const struct chain_link *link)
{
    return link->prev.len && v->in_first_file && (!v->links || link->after.len);
}

static struct writer *find_writer(struct verifier *v, const struct chain_link *link)
{
    struct table_entry *entry = table_find(&v->writers, link->id);
    if (entry)
        return CONTAINER_OF(entry, struct writer, entry);
    if (v->writers.count == VERIFY_WRITERS) {
        v->outcome = VERIFY_UNREADABLE;
        problem_set(v->finding,
                    PLACE ": the record has over %d writers; verify fewer files at once",
                    PLACE_ARG(v->here), VERIFY_WRITERS);
        return NULL;
    }
    struct writer *writer = must_calloc(1, sizeof *writer);
    memcpy(writer->id, link->id.at, sizeof writer->id);
    if (!table_add(&v->writers, &writer->entry, (struct slice){writer->id, sizeof writer->id}))
        must_have(NULL);
    if (may_begin_rotated(v, link)) {
        v->begins_rotated = true;
        writer->lines = link->seq;
        memcpy(writer->hash.digits, link->prev.at, link->prev.len);
    }
    return writer;
}

static bool is_recent(const struct verifier *v, struct slice hash)
{
    for (uint64_t back = 1; back <= LESSER(v->links, VERIFY_RECENT_LINKS); back++)
        if (slice_equal(hash, link_hash_text(&v->recent[(v->links - back) % VERIFY_RECENT_LINKS])))
            return true;
    return false;
}

static bool check_order(struct verifier *v, const struct writer *writer,
                        const struct chain_link *link)
{
    if (writer->closed || link->seq < writer->lines)
        return name_missing_lines(v, link, "lines have been repeated or moved to here");
    if (link->seq > writer->lines)
        return name_missing_lines(v, link,
                                  link->prev.len ? "the file before this one is missing or cut "
                                                   "short; give every file, oldest first"
                                                 : "lines have been removed or moved from here");
    return true;
}

static bool check_signature(struct verifier *v, const struct chain_link *link)
{
    bool trusted = !v->request->key_count;
    for (size_t i = 0; i < v->request->key_count; i++)
        trusted |= slice_equal(link->key,
                               (struct slice){v->request->keys[i].public_digits, LINK_KEY_DIGITS});
    if (!trusted)
        return altered(v, v->here,
                       link->key.len ? "this line is signed by a key that was not given"
                                     : "this line is not signed");
    v->signed_links += link->key.len > 0;
    return !link->key.len || chain_signature_valid(link) ||
           altered(v, v->here, "this line's signature is wrong");
}

static bool check_link(struct verifier *v, const struct chain_link *link)
{
    struct writer *writer = find_writer(v, link);
    if (!writer || !check_order(v, writer, link))
        return false;
    size_t before = lines_of(link) - 1;
    struct link_hash hash =
        link_hash_of(link_hash_text(&writer->hash), last_pending(v, before), link->hashed);
    if (v->pending_kept < before || !slice_equal(link_hash_text(&hash), link->hash))
        return name_changed_line(v, link);
    if (link->after.len && !is_recent(v, link->after))
        return name_missing_lines(v, link, "lines have been removed or moved from here");
    uint64_t uncovered = v->pending_seen - before;
    if (uncovered && !link->gap)
        return altered(v, v->pending_start, "this line has been added or moved");
    if (!check_signature(v, link))
        return false;

    if (uncovered && !v->unchained_lines)
        v->first_unchained = v->pending_start;
    v->unchained_lines += uncovered;
    writer->lines += lines_of(link);
    writer->hash = v->recent[v->links++ % VERIFY_RECENT_LINKS] = hash;
    writer->last = v->here;
    writer->closed = link->end;
    buf_truncate(&v->pending, 0);
    v->pending_seen = v->pending_kept = 0;
    v->damaged_link = v->torn = (struct place){0};
    return true;
}

/* Line ends, blank lines and a byte order mark change no event, so they are no alteration. */
static bool take_line(struct verifier *v, struct slice line, bool ended)
{
    v->here.line++;
    slice_take_prefix(&line, SLICE("\xef\xbb\xbf"));
    line = slice_first(line, line.len - slice_ends(line, SLICE("\r")));
    if (!line.len)
        return true;
    v->lines++;
    struct audit_event event;
    if (!v->has_event && audit_event_parse(line, &event)) {
        v->has_event = true;
        audit_event_release(&event);
    }
    struct chain_link link;
    if (link_parse(line, &link))
        return check_link(v, &link);
    if (!ended && line.at[0] == '{' && (v->links || !v->has_event))
        v->torn = v->here;
    else
        add_pending(v, line);
    return true;
}

static bool read_lines(struct verifier *v, int fd)
{
    AUTO_BUF struct buf text = {0};
    for (;;) {
        ssize_t n = read(fd, must_have(buf_reserve(&text, CHUNK_BYTES)), CHUNK_BYTES);
        if (n < 0 && errno == EINTR)
            continue;
        if (n < 0)
            return false;
        buf_commit(&text, n);
        struct slice rest = buf_slice(&text), line;
        if (!v->here.line && slice_starts(rest, SLICE("\x1f\x8b"))) {
            v->outcome = VERIFY_UNREADABLE;
            problem_set(v->finding, "%s is compressed; unpack it with zcat", v->here.path);
            return true;
        }
        while (slice_take_until(&rest, '\n', &line))
            if (!take_line(v, line, true))
                return true;
        if (n == 0 || rest.len > READER_LINE_BYTES) {
            if (!take_line(v, rest, n != 0) || n == 0)
                return true;
            v->here.line--; /* The rest of this overlong line is still to come. */
            rest.len = 0;
        }
        buf_drop(&text, text.len - rest.len);
    }
}

static void read_file(struct verifier *v, const char *path)
{
    v->here = (struct place){path};
    AUTO_CLOSE int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                               : open(path, O_RDONLY | O_CLOEXEC);
    if (v->torn.path) {
        v->here = v->torn;
        add_pending(v, SLICE("{"));
        v->here = (struct place){path};
        v->torn.path = NULL;
    }
    if (fd < 0 || !read_lines(v, fd)) {
        v->outcome = VERIFY_UNREADABLE;
        problem_errno(v->finding, "cannot read %s", path);
    }
}

static struct place first_unclosed(const struct verifier *v)
{
    const struct writer *found = NULL;
    for (const struct table_entry *e = NULL; (e = table_next(&v->writers, e));) {
        const struct writer *writer = CONTAINER_OF(e, struct writer, entry);
        if (!writer->closed && (!found || writer->last.line < found->last.line))
            found = writer;
    }
    return found ? found->last : (struct place){0};
}

static enum verify_outcome conclude_without_links(struct verifier *v)
{
    const char *path = v->request->paths[0];
    if (v->has_event) {
        problem_set(v->finding,
                    "%s has no chain, so nothing shows whether it is whole; an older "
                    "yett wrote it, or the chain has been taken out",
                    path);
        return VERIFY_UNCHAINED;
    }
    if (v->pending_seen) {
        problem_set(v->finding, "%s is no audit file: none of its lines is an event", path);
        return VERIFY_UNREADABLE;
    }
    problem_set(v->finding, "%s has no whole line: it is cut short, or still being written", path);
    return VERIFY_UNFINISHED;
}

static enum verify_outcome conclude(struct verifier *v)
{
    struct place unclosed = first_unclosed(v);
    if (v->damaged_link.path && v->has_event) {
        altered(v, v->damaged_link, "this line's link has been changed");
        return VERIFY_ALTERED;
    }
    if (!v->links)
        return conclude_without_links(v);
    if (v->pending_seen && !unclosed.path) {
        altered(v, v->pending_start, "this line has been added after the end of the record");
        return VERIFY_ALTERED;
    }
    if (unclosed.path) {
        problem_set(v->finding,
                    PLACE ": the chain stops here without its end; the record is cut "
                          "short, is still being written, or goes on in a later file",
                    PLACE_ARG(unclosed));
        return VERIFY_UNFINISHED;
    }
    if (v->torn.path) {
        problem_set(v->finding, PLACE ": this line is cut short, or still being written",
                    PLACE_ARG(v->torn));
        return VERIFY_UNFINISHED;
    }
    if (v->unchained_lines) {
        problem_set(v->finding, PLACE ": no chain covers this line; the chained lines are whole",
                    PLACE_ARG(v->first_unchained));
        return VERIFY_UNCHAINED;
    }
    problem_set(v->finding, "the record is whole: %" PRIu64 " lines", v->lines);
    return VERIFY_WHOLE;
}

static void write_notes(const struct verifier *v, struct buf *notes)
{
    if (v->begins_rotated)
        buf_add_text(notes, "it begins after a rotation; earlier files were not checked\n");
    if (v->unchained_lines)
        buf_printf(notes, "lines that no chain covers: %" PRIu64 "\n", v->unchained_lines);
    buf_add_text(
        notes, v->request->key_count ? "every link is signed by a key that was given\n"
               : v->signed_links
                   ? "it has signatures, but whose is not checked; pass --key for that\n"
                   : "it is not signed, so whoever can write it could have made the chain anew\n");
    buf_printf(notes, "last hash: %.*s\n",
               SLICE_ARG(link_hash_text(&v->recent[(v->links - 1) % VERIFY_RECENT_LINKS])));
}

enum verify_outcome audit_verify(const struct verify_request *request, struct problem *finding,
                                 struct buf *notes)
{
    AUTO_FREE struct verifier *v = must_calloc(1, sizeof *v);
    v->request = request;
    v->finding = finding;
    for (size_t i = 0; i < request->path_count && v->outcome == VERIFY_WHOLE; i++) {
        v->in_first_file = !v->links;
        read_file(v, request->paths[i]);
    }
    if (v->outcome == VERIFY_WHOLE)
        v->outcome = conclude(v);
    if (v->links && v->outcome != VERIFY_ALTERED && v->outcome != VERIFY_UNREADABLE)
        write_notes(v, notes);

    for (struct table_entry *entry = table_next(&v->writers, NULL), *next; entry; entry = next) {
        next = table_next(&v->writers, entry);
        free(CONTAINER_OF(entry, struct writer, entry));
    }
    table_free(&v->writers);
    buf_free(&v->pending);
    return v->outcome;
}
