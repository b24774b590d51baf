/* What the file routes share: paths on the way in, and entries on the way out. */
#pragma once

#include "api/http/request.h"
#include "guest/record.h"

#define METADATA_PREFIX "user.e2b."

/* A relative path is from the user's home. `user` may be NULL or empty. It borrows both. */
struct guest_request file_request(enum guest_operation, const char *user, const char *path);
const char *path_from_home(const char *path); /* Without its "~/". */
/* Answers a request for /files. */
void file_fail(struct api_request *, const struct guest_result *);

void entry_describe(struct buf *out, const struct guest_record *);        /* As EntryInfo. */
void entry_describe_upload(struct buf *out, const struct guest_record *); /* As POST /files does. */
