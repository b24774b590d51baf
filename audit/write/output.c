/* A batch goes out in one write, so those of several writers do not mingle. Only a full disk or a
 * full pipe splits one. Its rest follows later, unless the file has changed meanwhile: then the
 * lines that were written stay outside the chain, and the others join a new batch. */
#include "audit/write/output.h"

#include "audit/write/log.h"
#include "base/clock.h"

#include <errno.h>

enum {
    NEAR_TAIL_BYTES = 4 * KIB,
    /* Enough for the longest batch that was cut, and the link before it. */
    FAR_TAIL_BYTES = CHAIN_BATCH_BYTES + AUDIT_LINE_BYTES + 2 * LINK_BYTES,
};

static void read_place(const struct audit_file *file, struct chain_place *place)
{
    static const size_t tail_bytes[] = {NEAR_TAIL_BYTES, FAR_TAIL_BYTES};
    for (size_t i = 0; i < COUNT_OF(tail_bytes) && !link_hash_text(&place->after).len; i++) {
        AUTO_BUF struct buf tail = {0};
        audit_file_read_tail(file, tail_bytes[i], &tail);
        chain_read_place(buf_slice(&tail), place);
    }
}

/* Returns how many bytes of whole lines of the present batch are in a file. */
static size_t written_bytes(const struct audit_output *output)
{
    return output->batch.text.len ? output->batch_bytes - output->batch.text.len : 0;
}

static bool prepare_batch(struct audit_output *output, struct buf *lines, size_t length, bool end)
{
    if (output->file.begun)
        return true;
    enum audit_file_change change = audit_file_check(&output->file);
    size_t written = written_bytes(output);
    if (written && change == AUDIT_FILE_AS_LEFT)
        return true;
    buf_drop(lines, written);
    output->gap |= written > 0;
    output->new_file |= change == AUDIT_FILE_NEW;

    struct chain_place place = {output->new_file, output->gap};
    /* A batch that was made and never written has to look again. */
    if (change != AUDIT_FILE_AS_LEFT || output->batch.text.len)
        read_place(&output->file, &place);
    bool filled =
        chain_fill_batch(&output->chain, &output->key, &place,
                         slice_first(buf_slice(lines), length - written), end, &output->batch);
    output->batch_bytes = output->batch.text.len;
    output->batch_closes = end && output->batch.taken == length - written;
    return filled;
}

int audit_output_write(struct audit_output *output, struct buf *lines, size_t length, bool end)
{
    if (!prepare_batch(output, lines, length, end))
        return ENOMEM;
    int error = audit_file_write(&output->file, &output->batch.text);
    if (!error && output->sync_ms && !output->unsynced_ms)
        output->unsynced_ms = clock_ms();
    if (!output->batch.text.len) {
        buf_drop(lines, output->batch.taken);
        output->chain = output->batch.next;
        output->closed = output->batch_closes;
        output->new_file = output->gap = false;
    }
    return error;
}

int64_t audit_output_sync_wait(const struct audit_output *output)
{
    if (!output->unsynced_ms)
        return INT64_MAX;
    int64_t wait_ms = output->sync_ms - (clock_ms() - output->unsynced_ms);
    return GREATER(wait_ms, 0);
}

int audit_output_sync(struct audit_output *output)
{
    int error = output->unsynced_ms ? audit_file_sync(&output->file) : 0;
    if (!error)
        output->unsynced_ms = 0;
    return error;
}

void audit_output_replace(struct audit_output *output, struct audit_file *next)
{
    int error = audit_output_sync(output);
    if (error)
        say("cannot sync %s before leaving it: %s", output->file.name, strerror(error));
    output->unsynced_ms = 0;
    audit_file_replace(&output->file, next);
}

void audit_output_close(struct audit_output *output)
{
    audit_file_close(&output->file);
    chain_key_release(&output->key);
    buf_free(&output->batch.text);
}
