#include "tenant/store/revocation_feed.h"

#include "tenant/store/diagnosis.h"
#include "tenant/store/keys.h"

#include <hiredis/hiredis.h>

/* A read that waits must end within the connection's timeout, which thus tells of a dead store too.
 */
enum { READ_WAIT_MS = STORE_TIMEOUT_MS / 2, READ_ENTRIES = 1000, POSITION_BYTES = 48 };
/* An entry is its position and the list "id", ID, "revoked", TIME. */
enum { ENTRY_PARTS = 2, ENTRY_FIELDS = 4, FIELD_ID = 1, FIELD_REVOKED = 3 };

struct revocation_feed {
    struct store_connection *conn;
    struct store_command read;
    struct buf key;
    char position[POSITION_BYTES];
    bool current;
    struct outage outage;
    revocation_handler *handler;
    loop_callback *on_change;
    void *owner;
};

static void set_current(struct revocation_feed *feed, bool current)
{
    bool changed = feed->current != current;
    feed->current = current;
    if (changed && feed->on_change)
        feed->on_change(feed->owner);
}

static void read_next(struct revocation_feed *feed)
{
    AUTO_WORDS struct store_words words = {0};
    store_words_add(&words, SLICE("XREAD"));
    store_words_add(&words, SLICE("COUNT"));
    store_words_add_number(&words, READ_ENTRIES);
    if (feed->current) {
        store_words_add(&words, SLICE("BLOCK"));
        store_words_add_number(&words, READ_WAIT_MS);
    }
    store_words_add(&words, SLICE("STREAMS"));
    store_words_add(&words, buf_slice(&feed->key));
    store_words_add(&words, slice_of(feed->position));
    if (!store_connection_send(feed->conn, &feed->read, &words, NULL))
        set_current(feed, false);
}

/* NULL unless `list` is a list of exactly `count`. */
static const redisReply *part_of(const redisReply *list, size_t count, size_t index)
{
    return list && list->type == REDIS_REPLY_ARRAY && list->elements == count ? list->element[index]
                                                                              : NULL;
}

static struct slice text_of(const redisReply *reply)
{
    bool is_text = reply && reply->type == REDIS_REPLY_STRING;
    return is_text ? (struct slice){reply->str, reply->len} : SLICE("");
}

static void take_entry(struct revocation_feed *feed, const redisReply *entry)
{
    struct slice position = text_of(part_of(entry, ENTRY_PARTS, 0));
    if (!position.len || !slice_to_text(position, feed->position, sizeof feed->position))
        return;
    const redisReply *fields = part_of(entry, ENTRY_PARTS, 1);
    struct slice id = text_of(part_of(fields, ENTRY_FIELDS, FIELD_ID));
    uint64_t revoked;
    if (id.len && slice_to_u64(text_of(part_of(fields, ENTRY_FIELDS, FIELD_REVOKED)), &revoked))
        feed->handler(feed->owner, id, (int64_t)LESSER(revoked, (uint64_t)INT64_MAX));
}

static void on_read(struct store_command *command, const redisReply *reply)
{
    struct revocation_feed *feed = CONTAINER_OF(command, struct revocation_feed, read);
    if (!reply)
        return;
    feed->outage.count = 0;
    const redisReply *entries = part_of(part_of(reply, 1, 0), 2, 1);
    size_t count = entries && entries->type == REDIS_REPLY_ARRAY ? entries->elements : 0;
    for (size_t i = 0; i < count; i++)
        take_entry(feed, entries->element[i]);
    if (count < READ_ENTRIES)
        set_current(feed, true);
    read_next(feed);
}

static void on_feed_connection(void *owner, const char *error)
{
    struct revocation_feed *feed = owner;
    set_current(feed, false);
    if (error && outage_add_cause(&feed->outage, error))
        say("the store's revocations cannot be read: %s", error);
    if (error)
        return;
    memcpy(feed->position, "0", sizeof "0");
    read_next(feed);
}

struct revocation_feed *revocation_feed_new(const struct store_access *access,
                                            revocation_handler *handler, void *owner)
{
    struct revocation_feed *feed = calloc(1, sizeof *feed);
    if (!feed)
        return NULL;
    *feed = (struct revocation_feed){.read.done = on_read, .handler = handler, .owner = owner};
    store_revocations_key(access->spec, &feed->key);
    feed->conn = store_connection_new(access, on_feed_connection, feed);
    if (feed->conn && !feed->key.failed)
        return feed;
    revocation_feed_free(feed);
    return NULL;
}

bool revocation_feed_keep(struct revocation_feed *feed, const struct store_access *access)
{
    if (!store_connection_keep(feed->conn, access))
        return false;
    AUTO_BUF struct buf key = {0};
    store_revocations_key(access->spec, &key);
    return slice_equal(buf_slice(&key), buf_slice(&feed->key));
}

void revocation_feed_free(struct revocation_feed *feed)
{
    if (!feed)
        return;
    store_connection_free(feed->conn);
    buf_free(&feed->key);
    free(feed);
}

bool revocation_feed_is_current(const struct revocation_feed *feed)
{
    return feed->current;
}

void revocation_feed_watch(struct revocation_feed *feed, loop_callback *on_change)
{
    feed->on_change = on_change;
}
