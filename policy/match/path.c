#include "policy/match/path.h"

#include "base/encoding.h"

static bool is_unreserved(int byte)
{
    return ascii_alnum((char)byte) || byte == '-' || byte == '.' || byte == '_' || byte == '~';
}

/* -1 unless both are hex digits. */
static int hex_pair(int high, int low)
{
    if (high > UINT8_MAX || low > UINT8_MAX)
        return -1;
    high = hex_digit_value((char)high);
    low = hex_digit_value((char)low);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}

static inline uint16_t take_symbol(struct slice *rest)
{
    uint8_t byte = (uint8_t)rest->at[0];
    int decoded =
        byte == '%' && rest->len > 2 ? hex_pair((uint8_t)rest->at[1], (uint8_t)rest->at[2]) : -1;
    *rest = slice_after(*rest, decoded < 0 ? 1 : 3);
    if (decoded >= 0)
        return (uint16_t)(is_unreserved(decoded) ? decoded : decoded | SYMBOL_ESCAPED);
    if (byte == '/')
        return SYMBOL_SEPARATOR;
    /* So that a rule may spell out a letter that clients escape. */
    return byte > 0x7f ? byte | SYMBOL_ESCAPED : byte;
}

struct symbols path_symbols(struct slice path, uint16_t *out)
{
    size_t len = 0;
    if (slice_starts(path, SLICE("/")))
        while (path.len)
            out[len++] = take_symbol(&path);
    return (struct symbols){out, len};
}

bool path_pattern_symbols(struct slice path, uint16_t *out, struct symbols *pattern)
{
    size_t len = 0;
    while (path.len) {
        if (slice_take_prefix(&path, SLICE("\\*"))) {
            out[len++] = '*';
        } else if (slice_take_prefix(&path, SLICE("**"))) {
            if (!len || out[len - 1] != SYMBOL_SEPARATOR || (path.len && path.at[0] != '/'))
                return false;
            out[len++] = SYMBOL_ANY_DEPTH;
        } else {
            out[len++] = slice_take_prefix(&path, SLICE("*")) ? SYMBOL_STAR : take_symbol(&path);
        }
    }
    *pattern = (struct symbols){out, len};
    return true;
}

/* The symbol at `*index`, which moves past it. */
static uint16_t next_symbol(struct symbols path, size_t *index, bool decode_again)
{
    size_t i = (*index)++;
    if (!decode_again || symbol_fold(path.at[i]) != '%' || path.len - i < 3)
        return path.at[i];
    int decoded = hex_pair(path.at[i + 1], path.at[i + 2]);
    if (decoded < 0)
        return path.at[i];
    *index += 2;
    return (uint16_t)(decoded | SYMBOL_ESCAPED);
}

static unsigned symbol_quirks(uint16_t symbol)
{
    switch (symbol) {
    case SYMBOL_ESCAPED | '/':
        return SPLIT_AT_ESCAPED_SLASH;
    case '\\':
        return SPLIT_AT_BACKSLASH;
    case SYMBOL_ESCAPED | '\\':
        return SPLIT_AT_ESCAPED_BACKSLASH;
    case ';':
        return CUT_PARAMETERS_FIRST | CUT_PARAMETERS_LAST;
    case SYMBOL_ESCAPED | ';':
        return CUT_PARAMETERS_LAST;
    case SYMBOL_ESCAPED | '\0':
    case SYMBOL_ESCAPED | '?':
    case SYMBOL_ESCAPED | '#':
        return STOP_AT_ESCAPED_END;
    default:
        return 0;
    }
}

unsigned path_quirks(struct symbols path)
{
    unsigned quirks = 0;
    enum { DOT_GIT = '.' << 24 | 'g' << 16 | 'i' << 8 | 't' };
    uint16_t previous = 0;
    uint32_t last_four = 0;
    for (size_t i = 0; i < path.len;) {
        size_t start = i;
        uint16_t symbol = next_symbol(path, &i, true);
        quirks |= symbol_quirks(symbol) | (i - start > 1 ? DECODE_TWICE : 0);
        if (symbol == SYMBOL_SEPARATOR && (previous == symbol || i == path.len))
            quirks |= DROP_EMPTY_SEGMENTS;
        last_four = last_four << 8 | (uint8_t)symbol_fold(symbol);
        if (last_four == DOT_GIT)
            quirks |= DROP_GIT_SUFFIX;
        previous = symbol;
    }
    return quirks ? quirks | DROP_EMPTY_SEGMENTS : 0;
}

size_t path_git_suffix_length(struct symbols path)
{
    struct slice suffix = SLICE(".git");
    if (path.len <= suffix.len || path.at[path.len - suffix.len - 1] == SYMBOL_SEPARATOR)
        return 0;
    for (size_t i = 0; i < suffix.len; i++)
        if (symbol_fold(path.at[path.len - suffix.len + i]) != suffix.at[i])
            return 0;
    return suffix.len;
}

/* The length of the reading so far, once its last segment is complete. A pattern's "*.git" stays,
 * since "*" alone would match everything. */
static size_t end_segment(const uint16_t *reading, size_t len, unsigned quirks)
{
    size_t suffix =
        quirks & DROP_GIT_SUFFIX ? path_git_suffix_length((struct symbols){reading, len}) : 0;
    return suffix && reading[len - suffix - 1] != SYMBOL_STAR ? len - suffix : len;
}

struct symbols path_reading(struct symbols path, unsigned quirks, uint16_t *out)
{
    enum { SPLITS = SPLIT_AT_ESCAPED_SLASH | SPLIT_AT_BACKSLASH | SPLIT_AT_ESCAPED_BACKSLASH };
    bool drops_empty = quirks & DROP_EMPTY_SEGMENTS;
    unsigned cutting = 0;
    size_t len = 0;
    for (size_t i = 0; i < path.len;) {
        uint16_t symbol = next_symbol(path, &i, quirks & DECODE_TWICE);
        unsigned taken = symbol_quirks(symbol) & quirks;
        if (symbol != SYMBOL_SEPARATOR && (cutting & CUT_PARAMETERS_FIRST))
            continue;
        if (taken & STOP_AT_ESCAPED_END)
            break;
        if (symbol == SYMBOL_SEPARATOR || (taken & SPLITS)) {
            cutting = 0;
            len = end_segment(out, len, quirks);
            if (!drops_empty || !len || out[len - 1] != SYMBOL_SEPARATOR)
                out[len++] = SYMBOL_SEPARATOR;
            continue;
        }
        cutting |= taken;
        if (!cutting)
            out[len++] = symbol;
    }
    len = end_segment(out, len, quirks);
    if (drops_empty && len && out[len - 1] == SYMBOL_SEPARATOR)
        len--;
    return (struct symbols){out, len};
}

static bool has_dot_segment(struct symbols path)
{
    for (struct symbols segment; symbols_take_segment(&path, &segment);)
        if (segment.len && segment.len <= 2 && symbol_fold(segment.at[0]) == '.' &&
            symbol_fold(segment.at[segment.len - 1]) == '.')
            return true;
    return false;
}

bool path_has_dot_segment(struct symbols path, unsigned quirks, uint16_t *scratch)
{
    quirks &= ~(unsigned)(DROP_EMPTY_SEGMENTS | DROP_GIT_SUFFIX);
    unsigned reading = quirks;
    do {
        if (has_dot_segment(reading ? path_reading(path, reading, scratch) : path))
            return true;
    } while (path_next_reading(quirks, &reading));
    return false;
}
