#include "base/clock.h"

#include <time.h>

static int64_t read_us(clockid_t id)
{
    struct timespec now;
    clock_gettime(id, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_us(void)
{
    return read_us(CLOCK_MONOTONIC);
}

int64_t clock_ms(void)
{
    return clock_us() / 1000;
}

int64_t clock_wall_ms(void)
{
    return read_us(CLOCK_REALTIME) / 1000;
}

/* The calendar is worked out here because gmtime_r takes a lock and opens the time zone's file. */
enum { DAY_MS = 24 * 60 * 60 * 1000, LAST_YEAR = 9999 };

static bool is_leap(int64_t year)
{
    return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
}

static int64_t month_days(int64_t year, int64_t month)
{
    static const uint8_t days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    return days[month - 1] + (month == 2 && is_leap(year));
}

/* From 1970 to the first of January. */
static int64_t days_before(int64_t year)
{
    int64_t past = year - 1;
    return (year - 1970) * 365 + (past / 4 - past / 100 + past / 400) - 477;
}

static char *put_digits(char *out, int64_t value, int width, char after)
{
    for (int i = width - 1; i >= 0; i--, value /= 10)
        out[i] = (char)('0' + value % 10);
    out[width] = after;
    return out + width + 1;
}

void rfc3339_format(int64_t wall_ms, char out[RFC3339_BYTES])
{
    wall_ms = LESSER(GREATER(wall_ms, 0), days_before(LAST_YEAR + 1) * DAY_MS - 1);
    int64_t day = wall_ms / DAY_MS, ms = wall_ms % DAY_MS, year = 1970 + day / 365, month = 1;
    while (days_before(year) > day)
        year--;
    for (day -= days_before(year); day >= month_days(year, month); month++)
        day -= month_days(year, month);
    out = put_digits(out, year, 4, '-');
    out = put_digits(out, month, 2, '-');
    out = put_digits(out, day + 1, 2, 'T');
    out = put_digits(out, ms / 3600000, 2, ':');
    out = put_digits(out, ms / 60000 % 60, 2, ':');
    out = put_digits(out, ms / 1000 % 60, 2, '.');
    put_digits(out, ms % 1000, 3, 'Z');
}

static bool take_digits(struct slice *rest, size_t width, int64_t most, int64_t *value)
{
    struct slice digits;
    uint64_t number;
    if (!slice_take(rest, width, &digits) || !slice_to_u64(digits, &number))
        return false;
    *value = (int64_t)number;
    return *value <= most;
}

static bool take_one_of(struct slice *rest, const char *choices)
{
    if (!rest->len || !slice_has_byte(slice_of(choices), rest->at[0]))
        return false;
    *rest = slice_after(*rest, 1);
    return true;
}

static bool take_date(struct slice *rest, int64_t *days)
{
    int64_t year, month, day;
    if (!take_digits(rest, 4, LAST_YEAR, &year) || !take_one_of(rest, "-") ||
        !take_digits(rest, 2, 12, &month) || month < 1 || !take_one_of(rest, "-") ||
        !take_digits(rest, 2, month_days(year, month), &day) || day < 1)
        return false;
    *days = days_before(year) + day - 1;
    while (--month)
        *days += month_days(year, month);
    return true;
}

static bool take_minutes(struct slice *rest, int64_t *minutes)
{
    int64_t hour, minute;
    if (!take_digits(rest, 2, 23, &hour) || !take_one_of(rest, ":") ||
        !take_digits(rest, 2, 59, &minute))
        return false;
    *minutes = hour * 60 + minute;
    return true;
}

/* Also ISO 8601's +0200 and +02, which strftime and databases write. */
static bool take_offset(struct slice *rest, int64_t *minutes)
{
    int64_t hour, minute = 0;
    if (!take_one_of(rest, "+-") || !take_digits(rest, 2, 23, &hour))
        return false;
    if ((take_one_of(rest, ":") || rest->len) && !take_digits(rest, 2, 59, &minute))
        return false;
    *minutes = hour * 60 + minute;
    return true;
}

bool rfc3339_parse(struct slice text, int64_t *wall_ms)
{
    int64_t days, minutes, second, digit, ms = 0, offset = 0;
    if (!take_date(&text, &days) || !take_one_of(&text, "Tt ") || !take_minutes(&text, &minutes) ||
        !take_one_of(&text, ":") || !take_digits(&text, 2, 60, &second))
        return false;
    if (take_one_of(&text, "."))
        for (int64_t scale = 100; text.len && ascii_digit(text.at[0]); scale /= 10)
            ms += take_digits(&text, 1, 9, &digit) ? digit * scale : 0;
    bool behind = slice_starts(text, SLICE("-"));
    if (!take_one_of(&text, "Zz") && !take_offset(&text, &offset))
        return false;
    *wall_ms = days * DAY_MS + ((minutes + (behind ? offset : -offset)) * 60 + second) * 1000 + ms;
    return text.len == 0;
}
