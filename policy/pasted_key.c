#include "policy/pasted_key.h"

/* A word is made of runs of letters and digits, joined by '-' or '_'. */
enum {
    MIXED_RUN_BYTES = 10, /* A word of letters and digits counts as a key at a shorter length than
                             one of letters. */
    MIXED_WORD_BYTES = 16,
    PLAIN_RUN_BYTES = 16,
    PLAIN_WORD_BYTES = 20,
    SHOWN_BYTES = 4,
};

/* The word at the start, or else one byte. */
static struct slice take_word(struct slice *text)
{
    size_t len = 0;
    while (len < text->len &&
           (ascii_alnum(text->at[len]) || text->at[len] == '-' || text->at[len] == '_'))
        len++;
    struct slice word = slice_first(*text, GREATER(len, 1));
    *text = slice_after(*text, word.len);
    return word;
}

static bool is_key(struct slice word)
{
    size_t run = 0, digits = 0;
    for (size_t i = 0; i < word.len; i++) {
        run = ascii_alnum(word.at[i]) ? run + 1 : 0;
        digits = run ? digits + ascii_digit(word.at[i]) : 0;
        if (digits == run)
            continue;
        if ((digits && run >= MIXED_RUN_BYTES && word.len >= MIXED_WORD_BYTES) ||
            (run >= PLAIN_RUN_BYTES && word.len >= PLAIN_WORD_BYTES))
            return true;
    }
    return false;
}

bool text_holds_key(struct slice text)
{
    while (text.len)
        if (is_key(take_word(&text)))
            return true;
    return false;
}

void write_without_keys(struct slice text, struct buf *out)
{
    while (text.len) {
        struct slice word = take_word(&text);
        bool hidden = is_key(word);
        buf_add(out, hidden ? slice_first(word, SHOWN_BYTES) : word);
        if (hidden)
            buf_add_text(out, "...");
    }
}
