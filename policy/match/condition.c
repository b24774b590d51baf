#include "policy/match/condition.h"

#include "base/encoding.h"

/* How to compare a request's text with a rule's. */
enum { AS_SENT = 0, FORM_DECODED = 1, ANY_CASE = 2 };

/* CGI, and frameworks modelled on it, give X_A and X-A the same name. */
static bool same_field_name(struct slice a, struct slice b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if ((a.at[i] == '_' ? '-' : ascii_lower(a.at[i])) !=
            (b.at[i] == '_' ? '-' : ascii_lower(b.at[i])))
            return false;
    return true;
}

static bool overrides_method(struct slice name)
{
    return same_field_name(name, SLICE("x-http-method-override")) ||
           same_field_name(name, SLICE("x-http-method")) ||
           same_field_name(name, SLICE("x-method-override"));
}

static void add_method(struct methods *methods, struct slice name)
{
    for (size_t i = 0; i < methods->count; i++)
        if (slice_equal_nocase(methods->names[i], name))
            return;
    if (methods->count == REQUEST_MAX_METHODS)
        methods->too_many = true;
    else
        methods->names[methods->count++] = name;
}

void methods_of(const struct policy_query *query, struct methods *methods)
{
    *methods = (struct methods){.names = {query->method}, .count = 1};
    for (size_t i = 0; i < query->field_count; i++) {
        if (!overrides_method(query->fields[i].name))
            continue;
        for (struct slice rest = query->fields[i].value; rest.len;) {
            struct slice name = slice_trim(slice_take_item(&rest, ','));
            if (name.len)
                add_method(methods, name);
        }
    }
}

unsigned methods_among(const struct methods *methods, const struct slice *wanted,
                       size_t wanted_count, enum match_mode mode)
{
    unsigned found = wanted_count ? 0 : (1U << methods->count) - 1;
    for (size_t i = 0; i < methods->count; i++) {
        /* A method is case-sensitive (RFC 9110 section 9.1); frameworks fold an override. */
        bool exactly = mode == MATCH_STRICT && i == 0;
        for (size_t j = 0; j < wanted_count; j++)
            if (exactly ? slice_equal(methods->names[i], wanted[j])
                        : slice_equal_nocase(methods->names[i], wanted[j]))
                found |= 1U << i;
    }
    return found;
}

static char take_byte(struct slice *text, unsigned how)
{
    char byte = text->at[0];
    size_t len = 1;
    if ((how & FORM_DECODED) && byte == '+') {
        byte = ' ';
    } else if ((how & FORM_DECODED) && byte == '%' && text->len > 2) {
        int high = hex_digit_value(text->at[1]), low = hex_digit_value(text->at[2]);
        if (high >= 0 && low >= 0) {
            byte = (char)(high * 16 + low);
            len = 3;
        }
    }
    *text = slice_after(*text, len);
    return how & ANY_CASE ? ascii_lower(byte) : byte;
}

static bool text_matches(struct slice pattern, struct slice text, unsigned how)
{
    struct slice retry_pattern = {0}, retry_text = {0};
    for (;;) {
        if (slice_take_prefix(&pattern, SLICE("*"))) {
            retry_pattern = pattern;
            retry_text = text;
            continue;
        }
        if (!text.len)
            return !pattern.len;
        if (slice_starts(pattern, SLICE("\\*")))
            pattern = slice_after(pattern, 1);
        if (pattern.len && take_byte(&pattern, how & ANY_CASE) == take_byte(&text, how))
            continue;
        if (!retry_text.len)
            return false;
        take_byte(&retry_text, how);
        pattern = retry_pattern;
        text = retry_text;
    }
}

static bool value_matches(const struct condition *condition, struct slice value, unsigned how)
{
    for (size_t i = 0; i < condition->value_count; i++)
        if (text_matches(condition->values[i], value, how))
            return true;
    return false;
}

/* How the occurrences of one name compared. */
struct tally {
    bool exact, loose, has_other_value;
};

static bool tally_meets(struct tally tally, enum match_mode mode)
{
    return mode == MATCH_STRICT ? tally.exact && !tally.has_other_value : tally.loose;
}

/* Returns whether it is the very parameter, with a wanted value. */
static bool tally_parameter(struct tally *tally, const struct condition *condition,
                            struct slice pair)
{
    struct slice name = slice_take_item(&pair, '=');
    if (!text_matches(condition->name, name, FORM_DECODED | ANY_CASE))
        return false;
    bool matches = value_matches(condition, pair, FORM_DECODED);
    tally->has_other_value |= !matches;
    tally->loose |= matches || value_matches(condition, pair, FORM_DECODED | ANY_CASE) ||
                    value_matches(condition, pair, ANY_CASE);
    return matches && text_matches(condition->name, name, FORM_DECODED);
}

static struct tally tally_query(struct slice query, const struct condition *condition)
{
    struct tally tally = {0};
    slice_take_prefix(&query, SLICE("?"));
    while (query.len) {
        struct slice pair = slice_take_item(&query, '&'), first;
        tally.exact |= tally_parameter(&tally, condition, pair);
        /* Some origins also split at ';'. */
        if (!slice_take_until(&pair, ';', &first))
            continue;
        struct tally of_first = {0};
        tally_parameter(&of_first, condition, first);
        tally.loose |= of_first.loose;
        while (pair.len)
            tally_parameter(&tally, condition, slice_take_item(&pair, ';'));
    }
    return tally;
}

bool query_meets(struct slice query, struct conditions conditions, enum match_mode mode)
{
    for (size_t i = 0; i < conditions.count; i++)
        if (!tally_meets(tally_query(query, &conditions.at[i]), mode))
            return false;
    return true;
}

static struct tally tally_fields(const struct policy_query *query,
                                 const struct condition *condition)
{
    struct tally tally = {0};
    for (size_t i = 0; i < query->field_count; i++) {
        const struct field *field = &query->fields[i];
        if (!same_field_name(field->name, condition->name))
            continue;
        bool matches = value_matches(condition, field->value, AS_SENT);
        tally.exact |= matches && slice_equal_nocase(field->name, condition->name);
        tally.has_other_value |= !matches;
        tally.loose |= value_matches(condition, field->value, ANY_CASE);
        for (struct slice rest = field->value; rest.len && !tally.loose;)
            tally.loose =
                value_matches(condition, slice_trim(slice_take_item(&rest, ',')), ANY_CASE);
    }
    return tally;
}

bool fields_meet(const struct policy_query *query, struct conditions conditions,
                 enum match_mode mode)
{
    for (size_t i = 0; i < conditions.count; i++)
        if (!tally_meets(tally_fields(query, &conditions.at[i]), mode))
            return false;
    return true;
}
