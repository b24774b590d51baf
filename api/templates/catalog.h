/* The templates that callers have built, and their snapshots, which are templates too. Each key has
 * names of its own, and a template's name is also its id. In the service's directory:
 *
 *   templates/OWNER@NAME.json   an entry
 *   build-logs/BUILD.json       a finished build's log: see log.h
 *   contents/ID                 see contents.h
 *   uploads/OWNER/HASH          see uploads.h
 *
 * An entry is a JSON object:
 *
 *   version, owner, name, created_ms, updated_ms, uses, used_ms
 *   tags     by name: {build, created_ms}
 *   builds   the oldest first. Each has id, status, created_ms, updated_ms, the `tags` that it gets
 *            when it is ready, and the `limits` that were asked for. One that is ready has `launch`
 *            (api/sandboxes/template.h), one that failed `reason`, and a snapshot `sandbox`.
 *
 * In a fleet the entries are in the store, and a build has the `node` that has its uploads and its
 * log. */
#pragma once

#include "api/http/members.h"
#include "api/sandboxes/template.h"

#define DEFAULT_TAG "default"

enum {
    CATALOG_VERSION = 1,
    CATALOG_NAME_BYTES = 128, /* Of a name or a tag. */
    CATALOG_MOST_TAGS = 100,  /* Of one template. */
    CATALOG_UNTAGGED_BUILDS = 3,
    CATALOG_WAITING_MS = 2 * 60 * 60 * 1000, /* For a build to be started. */
    CATALOG_ENTRY_BYTES = 64 * MIB,
    BUILD_ID_BYTES = 36,
};

struct catalog {
    json_t *entries;
    bool has_unreadable; /* Nothing is swept, since such an entry may need it. */
    struct timer sweep;
    struct link holds;     /* contents.h */
    struct link builds;    /* build.h: those that are running. */
    struct link snapshots; /* snapshot.h: those that are being made. */
    char upload_secret[SHA256_BYTES];
};

/* [OWNER/]NAME[:TAG] */
struct template_reference {
    char name[CATALOG_NAME_BYTES + 1];
    char tag[CATALOG_NAME_BYTES + 1]; /* Empty if it has none. */
};

MUST_USE bool catalog_check_word(struct slice name_or_tag, struct problem *);
MUST_USE bool catalog_parse(const struct api_key *, const char *text, struct template_reference *,
                            struct problem *);

/* It needs closing even after a failure. */
MUST_USE bool catalog_open(struct api *, struct problem *);
void catalog_close(struct api *);

/* Calls back when the key's entries are those that are stored: at once, but for a fleet. They may
 * be changed only within a callback that asked for `changing`. */
void catalog_refresh(struct api *, struct api_key *, bool changing, struct api_wait *);
/* From within such a callback: calls back when its changes have been stored, perhaps at once. */
void catalog_await_stored(struct api *, struct api_key *, struct api_wait *);
/* For a fleet. `entries` is an object, by name, whose values it borrows. */
void catalog_replace(struct api *, const struct api_key *, json_t *entries);
void build_mark_abandoned(json_t *build); /* It was "building", in a process that has ended. */

/* All that these return is borrowed from the catalog, and may be NULL. */
bool catalog_is_owner(const json_t *entry, const struct api_key *);
json_t *catalog_find(const struct api *, const struct api_key *, const char *name);
json_t *catalog_build(const json_t *entry, const char *id);
/* A build that is ready, by its tag or id. An empty tag is the default one. */
json_t *catalog_tagged(const json_t *entry, const char *tag);
bool catalog_is_current(const json_t *entry,
                        const json_t *build); /* It has a tag, or may get one. */
bool build_has_status(const json_t *build, const char *status);
/* The key's own or else the policy's, or NULL. The first kind is made in `storage`, and lasts until
 * the catalog next changes. */
struct api_template *catalog_template(struct api *, const struct api_key *, const char *reference,
                                      struct api_template *storage);

/* 0 if the key may add a build under that name with those tags, else the status to refuse with. */
unsigned catalog_check_room(const struct api *, const struct api_key *, const char *name,
                            const json_t *tags, struct problem *);
bool catalog_tags_fit(const json_t *entry, const json_t *tags, struct problem *);
/* Adds a waiting build with the members of `facts`, which it takes; and an entry if need be. */
json_t *catalog_add_build(struct api *, const struct api_key *, const char *name, json_t *facts);
/* Takes `facts`. A build that becomes "ready" gets its tags. */
void catalog_update_build(json_t *entry, json_t *build, json_t *facts);
void catalog_tag(json_t *entry, const json_t *build, const json_t *tags);

/* Stores the entry, without its oldest builds that have no tag. If that fails, the entry goes back
 * to what is stored, or is removed. Either way, look it and its builds up again. */
MUST_USE bool catalog_save(struct api *, json_t *entry, struct problem *);
/* Removes the tag, and its build unless that has another. It saves the entry. */
MUST_USE bool catalog_remove_tagged(struct api *, json_t *entry, const char *tag, struct problem *);
MUST_USE bool catalog_remove(struct api *, json_t *entry, struct problem *);
