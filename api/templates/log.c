#include "api/templates/log.h"

#include "base/clock.h"
#include "base/file.h"
#include "sandbox/control/registry.h"

#include <unistd.h>

void build_log_add(struct build_log *log, const char *level, struct slice text)
{
    if (!log->entries)
        log->entries = must_have(json_array());
    json_array_append_new(
        log->entries,
        json_pack("{sI ss so ss}", "ms", (json_int_t)clock_wall_ms(), "level", level, "message",
                  registry_string(slice_first(text, BUILD_LOG_LINE_BYTES)), "step", log->step));
}

static void end_line(struct build_log *log, struct buf *line)
{
    if (log->output_bytes < BUILD_LOG_OUTPUT_BYTES &&
        json_array_size(log->entries) < BUILD_LOG_OUTPUT_LINES) {
        log->output_bytes += line->len;
        build_log_add(log, "info", buf_slice(line));
    } else if (!log->full) {
        log->full = true;
        build_log_add(log, "warn", SLICE("The log is full, so later output is left out"));
    }
    buf_truncate(line, 0);
}

void build_log_output(struct build_log *log, enum guest_channel channel, struct slice bytes)
{
    struct buf *line = &log->partial[channel];
    while (bytes.len && !log->full) {
        size_t len = LESSER(slice_find_byte(bytes, '\n'), BUILD_LOG_LINE_BYTES - line->len);
        buf_add(line, slice_first(bytes, len));
        bytes = slice_after(bytes, len);
        if (slice_take_prefix(&bytes, SLICE("\n")) || line->len == BUILD_LOG_LINE_BYTES)
            end_line(log, line);
    }
}

void build_log_flush(struct build_log *log)
{
    for (size_t i = 0; i < COUNT_OF(log->partial); i++)
        if (log->partial[i].len)
            end_line(log, &log->partial[i]);
}

void build_log_free(struct build_log *log)
{
    json_decref(log->entries);
    for (size_t i = 0; i < COUNT_OF(log->partial); i++)
        buf_free(&log->partial[i]);
}

static char *path_of(const struct api *api, const char *build_id)
{
    char *path;
    int len = asprintf(&path, "%s/build-logs/%s.json", api->directory, build_id);
    return must_have(len < 0 ? NULL : path);
}

void build_log_store(const struct api *api, const char *build_id, const struct build_log *log)
{
    json_auto_t *stored =
        json_pack("{si sO*}", "version", BUILD_LOG_VERSION, "entries", log->entries);
    AUTO_FREE char *text = must_have(json_dumps(stored, JSON_COMPACT));
    AUTO_FREE char *path = path_of(api, build_id);
    struct problem problem;
    if (!file_write(path, slice_of(text), 0600, FILE_REPLACE, &problem))
        say("the log of a build is lost: %s", problem.text);
}

json_t *build_log_load(const struct api *api, const char *build_id)
{
    AUTO_FREE char *path = path_of(api, build_id);
    json_auto_t *stored = json_load_file(path, JSON_ALLOW_NUL, NULL);
    return json_integer_value(json_object_get(stored, "version")) == BUILD_LOG_VERSION
               ? json_incref(json_object_get(stored, "entries"))
               : NULL;
}

void build_log_remove(const struct api *api, const char *build_id)
{
    AUTO_FREE char *path = path_of(api, build_id);
    unlink(path);
}
