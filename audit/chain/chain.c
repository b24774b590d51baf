#include "audit/chain/chain.h"

#include <inttypes.h>

void chain_start(struct chain *chain)
{
    uint64_t id;
    random_fill(&id, sizeof id);
    *chain = (struct chain){0};
    snprintf(chain->id, sizeof chain->id, "%016" PRIx64, id);
}

static void add_member(struct buf *text, const char *name, struct slice digits)
{
    if (!digits.len)
        return;
    buf_add_text(text, ",\"");
    buf_add_text(text, name);
    buf_add_text(text, "\":\"");
    buf_add(text, digits);
    buf_add_byte(text, '"');
}

static void add_place(struct buf *text, const struct chain *chain, const struct chain_place *place)
{
    if (place->new_file)
        add_member(text, "prev", link_hash_text(&chain->hash));
    if (!slice_equal(link_hash_text(&place->after), link_hash_text(&chain->hash)))
        add_member(text, "after", link_hash_text(&place->after));
    if (place->gap)
        buf_add_text(text, ",\"gap\":true");
}

bool chain_fill_batch(const struct chain *chain, const struct chain_key *key,
                      const struct chain_place *place, struct slice lines, bool end,
                      struct chain_batch *batch)
{
    /* The first line has a link of its own, so no part of a record looks like one with no chain. */
    size_t count = 0, most = chain->lines ? LINK_LINES : 1;
    char sums[LINK_LINES * LINK_SUM_DIGITS];
    struct slice rest = lines, line, event;
    /* A line that could be read as a link, or skipped as blank, gets a real link. */
    do {
        line = slice_take_item(&rest, '\n');
        event = link_event_of(line);
        link_sum(event, &sums[count++ * LINK_SUM_DIGITS]);
        batch->taken = lines.len - rest.len;
    } while (rest.len && count < most && batch->taken < CHAIN_BATCH_BYTES &&
             !slice_ends(event, SLICE("}")) && event.len < line.len);

    struct buf *text = &batch->text;
    if (text->failed)
        buf_free(text);
    buf_truncate(text, 0);
    buf_add(text, slice_first(lines, batch->taken - 1 - (line.len - event.len)));
    buf_add_text(text, LINK_OPENING "\"v\":1");
    add_member(text, "id", slice_of(chain->id));
    buf_add_text(text, ",\"seq\":");
    buf_add_decimal(text, chain->lines);
    add_member(text, "sums", (struct slice){sums, count * LINK_SUM_DIGITS});
    add_place(text, chain, place);
    if (end && !rest.len)
        buf_add_text(text, ",\"end\":true");
    if (key->pair)
        add_member(text, "key", (struct slice){key->public_digits, sizeof key->public_digits});

    batch->next = *chain;
    batch->next.lines += count;
    batch->next.hash = link_hash_of(link_hash_text(&chain->hash), buf_slice(text), SLICE(""));
    add_member(text, "hash", link_hash_text(&batch->next.hash));
    if (key->pair) {
        buf_add_text(text, ",\"sig\":\"");
        text->failed |= !chain_key_sign(key, link_hash_text(&batch->next.hash), text);
        buf_add_byte(text, '"');
    }
    buf_add_text(text, "}}\n");
    if (!text->failed)
        return true;
    buf_free(text);
    return false;
}

void chain_read_place(struct slice tail, struct chain_place *place)
{
    while (tail.len) {
        const char *newline = memrchr(tail.at, '\n', tail.len);
        size_t start = newline ? (size_t)(newline - tail.at) + 1 : 0;
        struct slice line = slice_trim(slice_after(tail, start));
        struct chain_link link;
        if (link_parse(line, &link)) {
            memcpy(place->after.digits, link.hash.at, link.hash.len);
            return;
        }
        place->gap |= line.len > 0;
        tail = slice_first(tail, start ? start - 1 : 0);
    }
}
