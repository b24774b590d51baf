/* One function a state. Each takes what it can from the front of the input and returns the rest,
 * so that a token may end in any later piece. */
#include "proxy/filter/json_scan.h"

#include "base/encoding.h"
#include "base/table.h"
#include "proxy/filter/simd.h"

#define NOT_JSON "is not valid JSON"
#define TOO_DEEP "nests too deeply"

enum { REPLACEMENT_CHARACTER = 0xfffd, HIGH_SURROGATES = 0xd800, LOW_SURROGATES = 0xdc00 };

static void fail(struct json_scan *scan, const char *error)
{
    scan->state = JSON_BROKEN;
    scan->error = error;
}

/* While a piece is being read, `offset` is that of its end. */
static size_t offset_of(const struct json_scan *scan, struct slice rest)
{
    return scan->offset - rest.len;
}

static bool in_object(const struct json_scan *scan)
{
    return scan->is_object[(scan->depth - 1) / 64] >> (scan->depth - 1) % 64 & 1;
}

static bool in_watched(const struct json_scan *scan)
{
    return scan->depth == scan->watched_depth;
}

static void report(struct json_scan *scan, enum scanned kind, struct slice text, struct slice rest)
{
    struct json_value value = {scan->place->id, kind, text, .start = scan->token_start,
                               .end = offset_of(scan, rest)};
    value.cut = kind == SCANNED_STRING && scan->token.cut;
    scan->terms.on_value(scan->terms.owner, &value);
}

static void after_value(struct json_scan *scan)
{
    if (scan->depth)
        scan->state = JSON_AT_COMMA;
    else
        scan->state = scan->terms.strict ? JSON_AT_END : JSON_AT_VALUE;
}

/* Text */

static void begin_token(struct json_scan *scan, enum json_state state, bool is_key, bool kept)
{
    scan->state = state;
    memset(&scan->token, 0, sizeof scan->token);
    scan->token.is_key = is_key;
    scan->token.kept = kept;
    if (scan->text.len)
        buf_truncate(&scan->text, 0);
}

static void keep_bytes(struct json_scan *scan, struct slice bytes)
{
    size_t room = scan->terms.max_text_bytes - scan->text.len;
    scan->token.cut |= bytes.len > room;
    buf_add(&scan->text, slice_first(bytes, room));
}

static void keep_code_point(struct json_scan *scan, unsigned point)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    char bytes[4] = {(char)(leads[tail] | point >> 6 * tail)};
    for (size_t i = 1; i <= tail; i++)
        bytes[i] = (char)(0x80 | (point >> 6 * (tail - i) & 0x3f));
    keep_bytes(scan, (struct slice){bytes, tail + 1});
}

static void flush_surrogate(struct json_scan *scan)
{
    if (scan->token.high_surrogate)
        keep_code_point(scan, REPLACEMENT_CHARACTER);
    scan->token.high_surrogate = 0;
}

static void keep(struct json_scan *scan, struct slice bytes)
{
    if (!scan->token.kept || !bytes.len)
        return;
    flush_surrogate(scan);
    keep_bytes(scan, bytes);
}

/* The whole token, given its last part. One that came in one part is not copied. */
static inline struct slice token_text(struct json_scan *scan, struct slice last)
{
    if (!scan->text.len && !scan->token.escaped && last.len <= scan->terms.max_text_bytes)
        return last;
    flush_surrogate(scan);
    keep(scan, last);
    return buf_slice(&scan->text);
}

/* Keys */

bool json_name_resembles(struct slice text, struct slice name)
{
    text = slice_trim(slice_first(text, slice_find_byte(text, '\0')));
    while (text.len) {
        char c = ascii_lower(text.at[0]);
        if (slice_take_prefix(&text, SLICE("\xe2\x84\xaa"))) /* The kelvin sign. */
            c = 'k';
        else if (slice_take_prefix(&text, SLICE("\xc5\xbf"))) /* The long s. */
            c = 's';
        else
            text = slice_after(text, 1);
        if (c & 0x80)
            continue;
        if (!name.len || ascii_lower(name.at[0]) != c)
            return false;
        name = slice_after(name, 1);
    }
    return name.len == 0;
}

/* `keys` is a stack of the keyed hashes of the keys in each open, watched object. */
static void note_key(struct json_scan *scan, struct slice key)
{
    uint64_t hash = table_hash(key);
    struct slice earlier =
        slice_after(buf_slice(&scan->keys), scan->watched[scan->depth - 1].keys_start);
    if (scan->token.cut)
        fail(scan, "has a key that is too long");
    if (earlier.len == JSON_MAX_KEYS * sizeof hash)
        fail(scan, "has too many keys in one object");
    for (size_t at = 0; at < earlier.len; at += sizeof hash)
        if (memcmp(earlier.at + at, &hash, sizeof hash) == 0)
            fail(scan, "repeats a key");
    buf_add(&scan->keys, (struct slice){(const char *)&hash, sizeof hash});
}

static void match_key(struct json_scan *scan, struct slice key)
{
    const struct json_watch *members = scan->watched[scan->depth - 1].place->members;
    bool strict = scan->terms.strict;
    if (strict)
        note_key(scan, key);
    else if (scan->token.escaped)
        return; /* So that a reply can be searched for a key's very bytes. */
    for (unsigned i = 0; members[i].key.len; i++) {
        if (slice_equal(key, members[i].key)) {
            scan->place = &members[i];
            return;
        }
        if (strict && json_name_resembles(key, members[i].key))
            fail(scan, "spells a key in a way that parsers disagree on");
    }
}

/* Strings */

static inline size_t plain_run(struct slice bytes)
{
    for (size_t i = 0; i < bytes.len; i += SIMD_BYTES) {
        simd_vector block = simd_load(bytes, i);
        unsigned stops = simd_mask((block == '"') | (block == '\\') | (block < ' '));
        if (stops)
            return i + simd_first(stops);
    }
    return bytes.len;
}

static inline void end_string(struct json_scan *scan, struct slice last, struct slice rest)
{
    if (scan->token.is_key) {
        scan->state = JSON_AT_COLON;
        scan->place = NULL;
        if (scan->token.kept)
            match_key(scan, token_text(scan, last));
        return;
    }
    if (scan->token.kept)
        report(scan, SCANNED_STRING, token_text(scan, last), rest);
    after_value(scan);
}

static inline struct slice in_string(struct json_scan *scan, struct slice rest)
{
    struct slice run = slice_first(rest, plain_run(rest));
    if (run.len == rest.len) {
        keep(scan, run);
        return SLICE("");
    }
    char stop = rest.at[run.len];
    rest = slice_after(rest, run.len + 1);
    if (stop == '"') {
        end_string(scan, run, rest);
    } else if (stop == '\\') {
        keep(scan, run);
        scan->token.escaped = true;
        scan->state = JSON_IN_ESCAPE;
    } else {
        fail(scan, NOT_JSON);
    }
    return rest;
}

static struct slice in_escape(struct json_scan *scan, struct slice rest)
{
    static const char meanings[0x80] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                        ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    unsigned char letter = (unsigned char)rest.at[0];
    if (letter == 'u') {
        scan->state = JSON_IN_CODE_POINT;
        scan->token.code_point = scan->token.digits = 0;
    } else if (letter < sizeof meanings && meanings[letter]) {
        scan->state = JSON_IN_STRING;
        keep(scan, (struct slice){&meanings[letter], 1});
    } else {
        fail(scan, NOT_JSON);
    }
    return slice_after(rest, 1);
}

static void keep_utf16(struct json_scan *scan, unsigned unit)
{
    unsigned high = scan->token.high_surrogate, range = unit & 0xfc00;
    if (high && range == LOW_SURROGATES) {
        scan->token.high_surrogate = 0;
        keep_code_point(scan, 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff)));
        return;
    }
    flush_surrogate(scan);
    if (range == HIGH_SURROGATES)
        scan->token.high_surrogate = unit;
    else
        keep_code_point(scan, range == LOW_SURROGATES ? REPLACEMENT_CHARACTER : unit);
}

static struct slice in_code_point(struct json_scan *scan, struct slice rest)
{
    for (; rest.len && scan->token.digits < 4; rest = slice_after(rest, 1)) {
        int digit = hex_digit_value(rest.at[0]);
        if (digit < 0) {
            fail(scan, NOT_JSON);
            return rest;
        }
        scan->token.code_point = scan->token.code_point << 4 | (unsigned)digit;
        scan->token.digits++;
    }
    if (scan->token.digits == 4) {
        scan->state = JSON_IN_STRING;
        if (scan->token.kept)
            keep_utf16(scan, scan->token.code_point);
    }
    return rest;
}

/* Numbers and literals */

static bool take_digits(struct slice *rest)
{
    size_t count = 0;
    while (count < rest->len && ascii_digit(rest->at[count]))
        count++;
    *rest = slice_after(*rest, count);
    return count > 0;
}

static bool is_number(struct slice word)
{
    slice_take_prefix(&word, SLICE("-"));
    if (!slice_take_prefix(&word, SLICE("0")) && !take_digits(&word))
        return false;
    if (slice_take_prefix(&word, SLICE(".")) && !take_digits(&word))
        return false;
    if (!word.len || ascii_lower(word.at[0]) != 'e')
        return word.len == 0;
    word = slice_after(word, 1);
    if (!slice_take_prefix(&word, SLICE("+")))
        slice_take_prefix(&word, SLICE("-"));
    return take_digits(&word) && word.len == 0;
}

static bool is_word_byte(char c)
{
    return ascii_alnum(c) || c == '-' || c == '+' || c == '.';
}

static void end_word(struct json_scan *scan, struct slice word, struct slice rest)
{
    enum scanned kind = SCANNED_NUMBER;
    if (slice_equal(word, SLICE("null")))
        kind = SCANNED_NULL;
    else if (slice_equal(word, SLICE("true")))
        kind = SCANNED_TRUE;
    else if (slice_equal(word, SLICE("false")))
        kind = SCANNED_FALSE;
    if (scan->terms.strict && kind == SCANNED_NUMBER && (scan->token.cut || !is_number(word))) {
        fail(scan, NOT_JSON);
        return;
    }
    if (scan->place)
        report(scan, kind, word, rest);
    after_value(scan);
}

static struct slice in_word(struct json_scan *scan, struct slice rest)
{
    size_t length = 0;
    while (length < rest.len && is_word_byte(rest.at[length]))
        length++;
    struct slice part = slice_first(rest, length);
    rest = slice_after(rest, length);
    if (rest.len)
        end_word(scan, token_text(scan, part), rest);
    else
        keep(scan, part);
    return rest;
}

/* Containers */

static struct slice in_skip(struct json_scan *scan, struct slice rest)
{
    size_t depth = scan->skip_depth, escaped_at = scan->skip_escaping ? 0 : SIZE_MAX;
    bool quoted = scan->skip_in_string;
    for (size_t i = 0; i < rest.len; i += SIMD_BYTES) {
        for (unsigned marks = json_structure_marks(rest, i); marks; marks &= marks - 1) {
            size_t at = i + simd_first(marks);
            char mark = rest.at[at];
            if (at == escaped_at)
                continue;
            if (mark == '"') {
                quoted = !quoted;
            } else if (mark == '\\') {
                escaped_at = at + 1;
            } else if (!quoted && (mark | 0x20) == '{') {
                depth++;
            } else if (!quoted && --depth == 0) {
                after_value(scan);
                return slice_after(rest, at + 1);
            }
        }
    }
    scan->skip_depth = depth;
    scan->skip_in_string = quoted;
    scan->skip_escaping = escaped_at == rest.len;
    return SLICE("");
}

static void open_container(struct json_scan *scan, bool object, struct slice rest)
{
    bool too_deep = scan->depth == (scan->place ? JSON_WATCH_DEPTH : JSON_MAX_DEPTH);
    if (!scan->terms.strict && (!scan->place || too_deep)) {
        scan->state = JSON_IN_SKIP;
        scan->skip_depth = 1;
        scan->skip_in_string = scan->skip_escaping = false;
        return;
    }
    if (too_deep) {
        fail(scan, TOO_DEEP);
        return;
    }
    if (scan->place) {
        report(scan, object ? SCANNED_OBJECT : SCANNED_ARRAY, SLICE(""), rest);
        scan->watched[scan->depth].place = scan->place;
        scan->watched[scan->depth].keys_start = scan->keys.len;
        scan->watched_depth++;
    }
    uint64_t *bits = &scan->is_object[scan->depth / 64], bit = UINT64_C(1) << scan->depth % 64;
    *bits = object ? *bits | bit : *bits & ~bit;
    scan->depth++;
    scan->state = object ? JSON_AT_FIRST_KEY : JSON_AT_FIRST_ITEM;
}

static void close_container(struct json_scan *scan, char bracket, struct slice rest)
{
    bool object = in_object(scan);
    if (bracket != (object ? '}' : ']')) {
        fail(scan, NOT_JSON);
        return;
    }
    if (in_watched(scan)) {
        scan->place = scan->watched[--scan->watched_depth].place;
        if (scan->keys.len)
            buf_truncate(&scan->keys, scan->watched[scan->watched_depth].keys_start);
        report(scan, object ? SCANNED_OBJECT_END : SCANNED_ARRAY_END, SLICE(""), rest);
    }
    scan->depth--;
    after_value(scan);
}

/* Between tokens */

static inline struct slice at_value(struct json_scan *scan, struct slice rest)
{
    if (scan->depth == 0)
        scan->place = scan->terms.root;
    else if (!in_object(scan))
        scan->place = in_watched(scan) ? scan->watched[scan->depth - 1].place : NULL;
    char first = rest.at[0];
    if (is_word_byte(first)) {
        begin_token(scan, JSON_IN_WORD, false, true);
        return in_word(scan, rest);
    }
    rest = slice_after(rest, 1);
    if (first == '"')
        begin_token(scan, JSON_IN_STRING, false, scan->place != NULL);
    else if (first == '{' || first == '[')
        open_container(scan, first == '{', rest);
    else
        fail(scan, NOT_JSON);
    return rest;
}

/* An indented reply, such as Gemini's, is nearly half spaces. */
static inline struct slice skip_spaces(struct slice rest)
{
    if (rest.len < SIMD_BYTES)
        return rest;
    return slice_after(rest, simd_first(~simd_mask(simd_load(rest, 0) == ' ')));
}

static inline struct slice between_tokens(struct json_scan *scan, struct slice rest)
{
    char c = rest.at[0];
    struct slice after = slice_after(rest, 1);
    if (c == '\n')
        return skip_spaces(after);
    if (c == ' ' || c == '\r' || c == '\t')
        return after;
    enum json_state state = scan->state;
    scan->token_start = offset_of(scan, rest);
    if (state == JSON_AT_VALUE || (state == JSON_AT_FIRST_ITEM && c != ']'))
        return at_value(scan, rest);
    if (state == JSON_AT_COLON && c == ':')
        scan->state = JSON_AT_VALUE;
    else if (state == JSON_AT_COMMA && c == ',')
        scan->state = in_object(scan) ? JSON_AT_KEY : JSON_AT_VALUE;
    else if ((state == JSON_AT_KEY || state == JSON_AT_FIRST_KEY) && c == '"')
        begin_token(scan, JSON_IN_STRING, true,
                    in_watched(scan) && scan->watched[scan->depth - 1].place->members);
    else if (state == JSON_AT_COMMA || state == JSON_AT_FIRST_KEY || state == JSON_AT_FIRST_ITEM)
        close_container(scan, c, after);
    else
        fail(scan, NOT_JSON);
    return after;
}

void json_ignore_value(UNUSED void *owner, UNUSED const struct json_value *value)
{
}

bool json_scan_feed(struct json_scan *scan, struct slice bytes)
{
    scan->offset += bytes.len;
    while (bytes.len) {
        switch (scan->state) {
        case JSON_AT_VALUE:
        case JSON_AT_FIRST_ITEM:
        case JSON_AT_KEY:
        case JSON_AT_FIRST_KEY:
        case JSON_AT_COLON:
        case JSON_AT_COMMA:
        case JSON_AT_END:
            bytes = between_tokens(scan, bytes);
            break;
        case JSON_IN_STRING:
            bytes = in_string(scan, bytes);
            break;
        case JSON_IN_ESCAPE:
            bytes = in_escape(scan, bytes);
            break;
        case JSON_IN_CODE_POINT:
            bytes = in_code_point(scan, bytes);
            break;
        case JSON_IN_WORD:
            bytes = in_word(scan, bytes);
            break;
        case JSON_IN_SKIP:
            bytes = in_skip(scan, bytes);
            break;
        case JSON_BROKEN:
            return false;
        }
    }
    if (scan->text.failed || scan->keys.failed)
        fail(scan, "cannot be read for want of memory");
    return scan->state != JSON_BROKEN;
}

bool json_scan_finish(struct json_scan *scan)
{
    if (json_scan_feed(scan, SLICE(" ")) && scan->state != JSON_AT_END)
        fail(scan, NOT_JSON);
    return scan->state == JSON_AT_END;
}

void json_scan_restart(struct json_scan *scan)
{
    scan->error = NULL;
    scan->state = JSON_AT_VALUE;
    scan->offset = scan->depth = scan->watched_depth = 0;
}

void json_scan_free(struct json_scan *scan)
{
    buf_free(&scan->text);
    buf_free(&scan->keys);
}
