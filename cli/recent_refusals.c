#include "cli/recent_refusals.h"

#include "audit/write/log.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* A shared gateway's record may grow faster than it can be read. */
enum { REFUSALS_SHOWN = 10, MOST_FETCHES = 16 };

static void see(void *owner, const struct audit_event *event)
{
    struct recent_refusals *recent = owner;
    if (slice_equal(event->sandbox, slice_of(registry_text(&recent->entry, "id"))))
        refusals_add(&recent->refusals, event);
}

void recent_refusals_start(struct recent_refusals *recent, const char *id)
{
    *recent = (struct recent_refusals){.refusals = REFUSALS_INIT};
    struct problem ignored;
    if (!isatty(STDERR_FILENO) || !registry_find(&recent->entry, id, &ignored))
        return;
    const char *path =
        json_string_value(json_object_get(json_object_get(recent->entry.state, "record"), "path"));
    struct stat status;
    if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    recent->tail = audit_tail_open(path, see, recent, &ignored);
    if (recent->tail)
        audit_tail_start_by(recent->tail, status.st_ino, (uint64_t)status.st_size);
}

void recent_refusals_print(struct recent_refusals *recent)
{
    if (!recent->tail)
        return;
    usleep(2 * AUDIT_BATCH_MS * 1000); /* The last events are still on their way to the file. */
    bool more = true;
    for (int i = 0; more && i < MOST_FETCHES; i++) {
        more = audit_tail_fetch(recent->tail);
        audit_tail_deliver(recent->tail);
    }
    if (recent->refusals.total < 1)
        return;
    AUTO_BUF struct buf text = {0};
    refusals_write(&recent->refusals, REFUSALS_SHOWN, "  ", &text);
    say("the sandbox was refused these while the command ran:");
    fputs(buf_text(&text), stderr);
    say("`yett allow %s RULE` adds a rule while it runs", registry_text(&recent->entry, "id"));
}

void recent_refusals_free(struct recent_refusals *recent)
{
    if (recent->tail)
        audit_tail_close(recent->tail);
    refusals_free(&recent->refusals);
    registry_entry_free(&recent->entry);
}
