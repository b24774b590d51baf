#include "base/field.h"

#include "base/word.h"

/* A bit for each ASCII character that a token may hold: letters, digits and !#$%&'*+-.^_`|~ */
static const uint64_t token_bits[] = {0x03ff6cfa00000000U, 0x57ffffffc7fffffeU, 0, 0};

bool field_name_valid(struct slice name)
{
    for (size_t i = 0; i < name.len; i++) {
        uint8_t c = (uint8_t)name.at[i];
        if (!(token_bits[c / 64] >> (c % 64) & 1))
            return false;
    }
    return name.len > 0;
}

bool field_value_valid(struct slice value)
{
    size_t i = 0;
    for (uint64_t word;
         word_at(value, i, &word) && !word_has_below(word, ' ') && !word_has(word, 0x7f);)
        i += sizeof word;
    for (; i < value.len; i++) {
        uint8_t c = (uint8_t)value.at[i];
        if ((c < ' ' && c != '\t') || c == 0x7f)
            return false;
    }
    return true;
}
