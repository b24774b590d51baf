#include "tenant/revoked_file.h"

#include "base/clock.h"
#include "base/file.h"
#include "tenant/token.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

bool revocation_line_parse(struct slice line, struct slice *id, int64_t *wall_ms)
{
    struct slice time = slice_take_item(&line, ' ');
    *id = slice_trim(line);
    return rfc3339_parse(time, wall_ms) && token_id_valid(*id);
}

enum revocation_reading revoked_file_read(const char *directory, struct buf *lines,
                                          struct problem *problem)
{
    AUTO_FREE char *path = path_join(directory, REVOCATION_FILE);
    if (!file_read(path, REVOCATION_FILE_BYTES, lines, problem))
        return errno == ENOENT ? REVOCATIONS_READ : REVOCATIONS_UNREADABLE;
    struct slice rest = buf_slice(lines), id;
    int64_t wall_ms;
    for (size_t number = 1; rest.len; number++) {
        struct slice line = slice_take_item(&rest, '\n');
        if (slice_trim(line).len && !revocation_line_parse(line, &id, &wall_ms)) {
            problem_set(problem, "%s:%zu: this is not a time and an id; mend or remove it", path,
                        number);
            return REVOCATIONS_DAMAGED;
        }
    }
    return REVOCATIONS_READ;
}

/* A time that has certainly come: the earliest of this revocation and the last ones in the file.
 * This host's clock alone may be far ahead, and would drop lines that still matter. */
static int64_t trusted_now_ms(struct slice lines, int64_t wall_ms)
{
    size_t count = 0;
    for (struct slice rest = lines; rest.len; slice_take_item(&rest, '\n'))
        count++;
    for (struct slice id; lines.len; count--) {
        struct slice line = slice_take_item(&lines, '\n');
        int64_t then_ms;
        if (count <= REVOCATION_RECENT_LINES && revocation_line_parse(line, &id, &then_ms))
            wall_ms = LESSER(wall_ms, then_ms);
    }
    return wall_ms;
}

bool revoked_file_add(const char *directory, struct slice id, int64_t wall_ms,
                      struct problem *problem)
{
    if (!directory_make(directory, 0700, problem))
        return false;
    AUTO_CLOSE int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) != 0)
        return problem_errno(problem, "cannot lock %s", directory);
    AUTO_BUF struct buf before = {0}, after = {0};
    if (revoked_file_read(directory, &before, problem) != REVOCATIONS_READ)
        return false;

    int64_t oldest_ms = trusted_now_ms(buf_slice(&before), wall_ms) - TOKEN_REMEMBER_MS;
    for (struct slice rest = buf_slice(&before), other; rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        int64_t then_ms;
        if (revocation_line_parse(line, &other, &then_ms) && then_ms >= oldest_ms &&
            (then_ms > wall_ms || !slice_equal(other, id)))
            buf_printf(&after, "%.*s\n", SLICE_ARG(line));
    }
    char time[RFC3339_BYTES];
    rfc3339_format(wall_ms, time);
    buf_printf(&after, "%.*s %.*s\n", RFC3339_BYTES, time, SLICE_ARG(id));

    AUTO_FREE char *path = path_join(directory, REVOCATION_FILE);
    if (after.failed || after.len > REVOCATION_FILE_BYTES)
        return problem_set(problem,
                           "%s is full; remove its lines that are over %d days old, or change the "
                           "token key and then remove the file",
                           path, TOKEN_MAX_DAYS + 1);
    /* Readable by all, since root may revoke for a gateway that is another user. */
    return file_write(path, buf_slice(&after), 0644, FILE_REPLACE, problem);
}
