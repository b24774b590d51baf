/* What the service stores, in api/ of the user's data directory:
 *
 *   lock               held by the running service
 *   key                the API key that it made, if the policy has none
 *   node               its id in a fleet
 *   audit.jsonl        the gateway's events, unless the policy names a file
 *   sandboxes/ID.json  a record
 *   saved/ID           the files of a paused sandbox, which its supervisor writes
 *   contents/ID        what a snapshot or a build starts from: see api/templates/contents.h
 *
 * A record is a JSON object:
 *
 *   version, id, owner, template
 *   launch       how to start it: see template.h
 *   token        for commands and files; `traffic_token` is for ports that are not public
 *   started_ms, end_ms, timeout_ms
 *   on_timeout   "kill", "pause", or "save" for a pause that keeps no memory; and `auto_resume`
 *   metadata, env, network, internet    as the caller gave them
 *   limits       {cpus, memory_bytes, disk_bytes, image: whether it has one}
 *   audit_inode, audit_offset    where its events begin */
#pragma once

#include "api/sandboxes/sandbox.h"

enum { RECORD_VERSION = 1, RECORD_BYTES = 8 * MIB, CONTENTS_ID_BYTES = 24 };

enum record_durability { RECORD_UNTIL_REBOOT, RECORD_DURABLE };

void record_set(struct api_sandbox *, const char *member, json_t *value); /* Takes the value. */
MUST_USE bool record_write(const struct api_sandbox *, enum record_durability, struct problem *);
void record_remove(const struct api *, const char *id);
/* A list of all that this version can read. Removes saved files that have no record. */
json_t *records_read(const struct api *, struct problem *);

char *saved_files_path(const struct api *, const char *id); /* For free(). */
bool saved_files_exist(const struct api *, const char *id);
void saved_files_remove(const struct api *, const char *id);

void contents_new_id(char id[CONTENTS_ID_BYTES + 1]);
char *contents_path(const struct api *, const char *id); /* For free(). */

/* What the record's `network` and `internet` ask of the gateway (gateway/attachment.h). */
json_t *record_rules(const json_t *record);
