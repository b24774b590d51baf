#include "policy/quantity.h"

enum { SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

/* Far from overflow when added to a clock or to a byte count. */
static const double MOST_MS = 100.0 * 365 * DAY;
static const double MOST_AMOUNT = 0x1p62;

struct unit {
    const char *names; /* Separated by spaces. */
    double factor;
};

static const struct unit TIME_UNITS[] = {
    {"ms msec millisecond milliseconds", 1},
    {"s sec secs second seconds", SECOND},
    {"m min mins minute minutes", MINUTE},
    {"h hr hrs hour hours", HOUR},
    {"d day days", DAY},
    {"w week weeks", 7.0 * DAY},
    {NULL, 0},
};

static const struct unit SIZE_UNITS[] = {
    {"b byte bytes", 1},     {"k kb ki kib", 0x1p10}, {"m mb mi mib", 0x1p20},
    {"g gb gi gib", 0x1p30}, {"t tb ti tib", 0x1p40}, {NULL, 0},
};

static bool starts_with_digit(struct slice s)
{
    return s.len && ascii_digit(s.at[0]);
}

/* Appends digits to `value`, and returns ten to the power of their number. */
static double take_digits(struct slice *rest, double *value)
{
    double scale = 1;
    while (starts_with_digit(*rest)) {
        *value = *value * 10 + (rest->at[0] - '0');
        scale *= 10;
        *rest = slice_after(*rest, 1);
        if (starts_with_digit(slice_after(*rest, 1)))
            slice_take_prefix(rest, SLICE("_"));
    }
    return scale;
}

static bool take_number(struct slice *rest, double *value)
{
    *value = 0;
    bool has_digits = take_digits(rest, value) > 1;
    if (slice_take_prefix(rest, SLICE("."))) {
        double scale = take_digits(rest, value);
        has_digits = scale > 1;
        *value /= scale;
    }
    *rest = slice_trim(*rest);
    return has_digits && *value <= MOST_AMOUNT;
}

static bool take_unit(struct slice *rest, const struct unit *units, double *factor)
{
    size_t len = 0;
    while (len < rest->len && ascii_alnum(rest->at[len]) && !ascii_digit(rest->at[len]))
        len++;
    for (; units->names; units++) {
        for (struct slice names = slice_of(units->names); names.len;) {
            if (slice_equal_nocase(slice_take_item(&names, ' '), slice_first(*rest, len))) {
                *rest = slice_trim(slice_after(*rest, len));
                *factor = units->factor;
                return true;
            }
        }
    }
    return false;
}

bool duration_parse(struct slice text, int64_t *ms)
{
    struct slice rest = slice_trim(text);
    double total = 0;
    bool first = true;
    do {
        double amount, factor = SECOND;
        if (!take_number(&rest, &amount))
            return false;
        if ((rest.len || !first) && !take_unit(&rest, TIME_UNITS, &factor))
            return false;
        total += amount * factor;
        first = false;
    } while (rest.len);
    if (total > MOST_MS)
        return false;
    *ms = (int64_t)(total + 0.5); /* NOLINT(bugprone-incorrect-roundings): never negative. */
    return true;
}

bool size_parse(struct slice text, uint64_t *bytes)
{
    struct slice rest = slice_trim(text);
    double amount, factor = 1;
    if (!take_number(&rest, &amount) || (rest.len && !take_unit(&rest, SIZE_UNITS, &factor)))
        return false;
    if (rest.len || amount * factor > MOST_AMOUNT)
        return false;
    *bytes = (uint64_t)(amount * factor);
    return true;
}

bool rate_parse(struct slice text, uint64_t *count, int64_t *period_ms)
{
    struct slice amount_text, period = text;
    double amount, factor;
    if (!slice_take_until(&period, '/', &amount_text) || !decimal_parse(amount_text, &amount))
        return false;
    *count = (uint64_t)amount;
    if (*count == 0 || (double)*count != amount)
        return false;
    period = slice_trim(period);
    if (starts_with_digit(period))
        return duration_parse(period, period_ms) && *period_ms > 0;
    if (!take_unit(&period, TIME_UNITS, &factor) || period.len)
        return false;
    *period_ms = (int64_t)factor;
    return true;
}

bool decimal_parse(struct slice text, double *value)
{
    enum { MOST_EXPONENT = 30 };
    struct slice rest = slice_trim(text);
    if (!take_number(&rest, value))
        return false;
    if (!rest.len)
        return true;
    if (!slice_take_prefix(&rest, SLICE("e")) && !slice_take_prefix(&rest, SLICE("E")))
        return false;
    bool negative = slice_take_prefix(&rest, SLICE("-"));
    if (!negative)
        slice_take_prefix(&rest, SLICE("+"));
    uint64_t exponent;
    if (!slice_to_u64(rest, &exponent) || exponent > MOST_EXPONENT)
        return false;
    double scale = 1;
    while (exponent--)
        scale *= 10;
    *value = negative ? *value / scale : *value * scale;
    return *value <= MOST_AMOUNT;
}
