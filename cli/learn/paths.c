#include "cli/learn/paths.h"

#include "base/encoding.h"

enum { ID_BYTES = 12, BUSY_FOLDER_PATTERNS = PATH_PATTERNS / 3 };

static const struct slice any_segment = SLICE_INIT("*"), any_depth = SLICE_INIT("**");

/* `rest` is empty, or begins with the slash before its next segment. */
static struct slice take_segment(struct slice *rest)
{
    struct slice after_slash = slice_after(*rest, 1);
    struct slice segment = slice_first(after_slash, slice_find_byte(after_slash, '/'));
    *rest = slice_after(after_slash, segment.len);
    return segment;
}

static bool covers(struct slice wide, struct slice narrow)
{
    while (wide.len) {
        struct slice wanted = take_segment(&wide);
        if (slice_equal(wanted, any_depth))
            return true;
        if (!narrow.len)
            return false;
        struct slice given = take_segment(&narrow);
        if (slice_equal(wanted, any_segment) ? !given.len || slice_equal(given, any_depth)
                                             : !slice_equal(wanted, given))
            return false;
    }
    return !narrow.len;
}

/* A number; or a long word that is a quarter digits, as hashes and UUIDs are. */
static bool looks_like_id(struct slice segment)
{
    size_t digits = 0;
    for (size_t i = 0; i < segment.len; i++)
        digits += ascii_digit(segment.at[i]);
    return digits == segment.len || slice_equal(segment, any_segment) ||
           (segment.len >= ID_BYTES && digits * 4 >= segment.len && !slice_has_byte(segment, '.'));
}

static size_t count_covered(const struct path_set *set, struct slice pattern)
{
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++)
        count += covers(pattern, slice_of(set->patterns[i]));
    return count;
}

/* Adds the pattern in place of all that it covers. */
static void put(struct path_set *set, const struct buf *pattern)
{
    char *copy =
        must_have(pattern->len && !pattern->failed ? slice_duplicate(buf_slice(pattern)) : NULL);
    size_t kept = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (covers(slice_of(copy), slice_of(set->patterns[i])))
            free(set->patterns[i]);
        else
            set->patterns[kept++] = set->patterns[i];
    }
    set->patterns[kept] = copy;
    set->count = kept + 1;
}

/* Whether enough patterns are `before`, one segment, and `after`. */
static bool has_enough_siblings(const struct path_set *set, struct slice before, struct slice after)
{
    size_t siblings = 0, ids = 0;
    for (size_t i = 0; i < set->count; i++) {
        struct slice rest = slice_of(set->patterns[i]);
        if (!slice_take_prefix(&rest, before) || !slice_starts(rest, SLICE("/")))
            continue;
        struct slice segment = take_segment(&rest);
        if (segment.len && !slice_equal(segment, any_depth) && slice_equal(rest, after)) {
            siblings++;
            ids += looks_like_id(segment);
        }
    }
    return ids >= STAR_AFTER_IDS || siblings >= STAR_AFTER_SIBLINGS;
}

/* Puts a star in one segment of the newest pattern, if its siblings call for one. */
static bool generalise_siblings(struct path_set *set)
{
    struct slice newest = slice_of(set->patterns[set->count - 1]);
    for (struct slice after = newest; after.len;) {
        struct slice before = slice_first(newest, newest.len - after.len);
        take_segment(&after);
        if (!has_enough_siblings(set, before, after))
            continue;
        AUTO_BUF struct buf general = {0};
        buf_printf(&general, "%.*s/*%.*s", SLICE_ARG(before), SLICE_ARG(after));
        put(set, &general);
        return true;
    }
    return false;
}

/* The root covers every pattern, so some folder always qualifies. */
static void fold_folder(struct path_set *set)
{
    AUTO_BUF struct buf best = {0};
    size_t best_depth = 0;
    for (size_t i = 0; i < set->count; i++) {
        struct slice pattern = slice_of(set->patterns[i]), rest = pattern;
        for (size_t depth = 1; rest.len; depth++, take_segment(&rest)) {
            AUTO_BUF struct buf folder = {0};
            buf_add(&folder, slice_first(pattern, pattern.len - rest.len));
            buf_add_text(&folder, "/**");
            if (depth > best_depth && !folder.failed &&
                count_covered(set, buf_slice(&folder)) >= BUSY_FOLDER_PATTERNS) {
                best_depth = depth;
                buf_truncate(&best, 0);
                buf_add(&best, buf_slice(&folder));
            }
        }
    }
    put(set, &best);
}

/* A rule for part of a host never admits a dot segment, however it is written. */
static bool has_dot_segment(struct slice path)
{
    AUTO_BUF struct buf decoded = {0};
    percent_decode(&decoded, path);
    for (struct slice rest = buf_slice(&decoded); rest.len;) {
        struct slice segment = take_segment(&rest);
        segment = slice_first(segment, slice_find_byte(segment, ';'));
        if (slice_equal(segment, SLICE(".")) || slice_equal(segment, SLICE("..")))
            return true;
    }
    return false;
}

static bool is_printable_ascii(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((uint8_t)text.at[i] <= ' ' || (uint8_t)text.at[i] >= 0x7f)
            return false;
    return true;
}

static void spell_segment(struct buf *pattern, struct slice segment)
{
    buf_add_byte(pattern, '/');
    if (segment.len > LEARNED_SEGMENT_BYTES || !is_printable_ascii(segment)) {
        buf_add(pattern, any_segment);
        return;
    }
    for (size_t i = 0; i < segment.len; i++) {
        if (segment.at[i] == '*')
            buf_add_byte(pattern, '\\');
        buf_add_byte(pattern, segment.at[i]);
    }
}

static bool spell(struct buf *pattern, struct slice path)
{
    if (!slice_starts(path, SLICE("/")) || slice_has_byte(path, '\\') || has_dot_segment(path))
        return false;
    while (path.len)
        spell_segment(pattern, take_segment(&path));
    return !pattern->failed && pattern->len <= LEARNED_PATH_BYTES;
}

bool path_set_add(struct path_set *set, struct slice path)
{
    AUTO_BUF struct buf pattern = {0};
    if (!spell(&pattern, path))
        return false;
    for (size_t i = 0; i < set->count; i++)
        if (covers(slice_of(set->patterns[i]), buf_slice(&pattern)))
            return true;
    put(set, &pattern);
    while (generalise_siblings(set))
        continue;
    if (set->count > PATH_PATTERNS)
        fold_folder(set);
    return true;
}

void path_set_free(struct path_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        free(set->patterns[i]);
    set->count = 0;
}
