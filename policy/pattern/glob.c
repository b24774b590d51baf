/* Both levels go back only to the latest wildcard, so the work is at most the product of the two
 * lengths, and there is no recursion. */
#include "policy/pattern/glob.h"

bool symbols_equal(struct symbols a, struct symbols b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.at, b.at, a.len * sizeof *a.at) == 0);
}

static bool same_symbol(uint16_t a, uint16_t b, enum match_mode mode)
{
    return a == b || (mode == MATCH_LOOSE && symbol_fold(a) == symbol_fold(b));
}

static bool segment_matches(struct symbols pattern, struct symbols text, enum match_mode mode)
{
    /* Origins drop an empty segment, which would shift the rest of the path under the pattern. */
    if (segment_is_any_depth(text) || (mode == MATCH_STRICT && pattern.len && !text.len))
        return false;
    size_t p = 0, t = 0, after_star = 0, star_end = 0;
    while (t < text.len) {
        if (p < pattern.len && pattern.at[p] == SYMBOL_STAR) {
            after_star = ++p;
            star_end = t;
        } else if (p < pattern.len && same_symbol(pattern.at[p], text.at[t], mode)) {
            p++;
            t++;
        } else if (after_star) {
            p = after_star;
            t = ++star_end;
        } else {
            return false;
        }
    }
    while (p < pattern.len && pattern.at[p] == SYMBOL_STAR)
        p++;
    return p == pattern.len;
}

bool glob_matches(struct symbols pattern, struct symbols text, enum match_mode mode)
{
    struct symbols retry_pattern = {0}, retry_text = {0};
    for (;;) {
        struct symbols wanted = {0}, found;
        bool wants = symbols_take_segment(&pattern, &wanted);
        if (wants && segment_is_any_depth(wanted)) {
            if (!pattern.len)
                return true;
            retry_pattern = pattern;
            retry_text = text;
            continue;
        }
        if (!symbols_take_segment(&text, &found))
            return !wants;
        if (wants && segment_matches(wanted, found, mode))
            continue;
        if (!symbols_take_segment(&retry_text, &found))
            return false;
        pattern = retry_pattern;
        text = retry_text;
    }
}

static bool has_star(struct symbols segment)
{
    for (size_t i = 0; i < segment.len; i++)
        if (segment.at[i] == SYMBOL_STAR)
            return true;
    return false;
}

static bool segments_may_overlap(struct symbols a, struct symbols b)
{
    return has_star(b) ? has_star(a) || segment_matches(b, a, MATCH_LOOSE)
                       : segment_matches(a, b, MATCH_LOOSE);
}

bool globs_may_overlap(struct symbols a, struct symbols b)
{
    for (;;) {
        struct symbols x = {0}, y = {0};
        bool has_x = symbols_take_segment(&a, &x), has_y = symbols_take_segment(&b, &y);
        if (segment_is_any_depth(x) || segment_is_any_depth(y))
            return true;
        if (!has_x || !has_y)
            return has_x == has_y;
        if (!segments_may_overlap(x, y))
            return false;
    }
}
