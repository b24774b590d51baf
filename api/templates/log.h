/* A build's log. It is stored as {version, entries}, where an entry is {ms, level, message, step}.
 */
#pragma once

#include "api/sandboxes/api.h"
#include "guest/protocol.h"

enum {
    BUILD_LOG_VERSION = 1,
    BUILD_LOG_LINE_BYTES = 4 * KIB, /* A longer one is split. */
    BUILD_LOG_OUTPUT_BYTES = 2 * MIB,
    BUILD_LOG_OUTPUT_LINES = 10 * 1000,
};

struct build_log {
    json_t *entries;
    char step[sizeof "18446744073709551615"]; /* "base", a number from 1, or "finalize". */
    struct buf partial[GUEST_CHANNELS];
    size_t output_bytes;
    bool full;
};

/* `text` may be any bytes. */
void build_log_add(struct build_log *, const char *level, struct slice text);
void build_log_output(struct build_log *, enum guest_channel, struct slice bytes);
void build_log_flush(struct build_log *); /* Lines that have no end. */
void build_log_free(struct build_log *);

void build_log_store(const struct api *, const char *build_id, const struct build_log *);
json_t *build_log_load(const struct api *, const char *build_id); /* Its entries, or NULL. */
void build_log_remove(const struct api *, const char *build_id);
