#include "image/registry/challenge.h"

static struct slice take_token(struct slice *rest)
{
    size_t len = 0;
    while (len < rest->len && !slice_has_byte(SLICE(" \t,="), rest->at[len]))
        len++;
    struct slice token = slice_first(*rest, len);
    *rest = slice_trim(slice_after(*rest, len));
    return token;
}

/* Escapes are skipped but not undone: no realm or service has one. */
static struct slice take_value(struct slice *rest)
{
    if (!slice_take_prefix(rest, SLICE("\"")))
        return slice_trim(slice_take_item(rest, ','));
    size_t len = 0;
    while (len < rest->len && rest->at[len] != '"')
        len += rest->at[len] == '\\' ? 2 : 1;
    struct slice value = slice_first(*rest, len);
    *rest = slice_after(*rest, len + 1);
    return value;
}

void challenge_read(struct slice rest, struct challenge *challenge)
{
    bool in_bearer = false;
    while ((rest = slice_trim(rest)).len) {
        if (slice_take_prefix(&rest, SLICE(",")))
            continue;
        struct slice name = take_token(&rest);
        if (slice_take_prefix(&rest, SLICE("="))) {
            rest = slice_trim(rest);
            struct slice value = take_value(&rest);
            if (in_bearer && slice_equal_nocase(name, SLICE("realm")))
                challenge->realm = value;
            if (in_bearer && slice_equal_nocase(name, SLICE("service")))
                challenge->service = value;
            continue;
        }
        in_bearer = slice_equal_nocase(name, SLICE("Bearer"));
        if (in_bearer)
            challenge->scheme = CHALLENGE_BEARER;
        else if (!challenge->scheme && slice_equal_nocase(name, SLICE("Basic")))
            challenge->scheme = CHALLENGE_BASIC;
    }
}
