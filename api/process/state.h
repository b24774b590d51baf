/* What the service's first process sets up, and its children inherit. */
#pragma once

#include "api/sandboxes/keys.h"
#include "base/channel.h"
#include "policy/policy.h"

#include <signal.h>

/* Of the images that the service makes, each named by the id of a paused sandbox or of contents
 * (api/templates/contents.h). No caller ever gives such a name. */
#define API_IMAGE_OWNER "_api"

enum { SERVICE_BAD_INPUT = 2, SERVICE_FAILED = 125 };

struct service {
    struct policy_source *source;
    const struct policy *policy;
    struct endpoint endpoint;
    char *directory, *control_path, *audit_path;
    struct api_keys keys;
    struct buf own_key;
    int lock, listener, signals, guest;
    int admin_listener,
        fleet_listener; /* These three are -1 if the policy does not ask for them. */
    int fleet_secrets;  /* See fleet_secrets.c. Only the API process reads it. */
    struct endpoint fleet_endpoint;
    bool has_id_range; /* Sandboxes can have both root and another user. */
    int orders;        /* Between the first process and the API process. */
    sigset_t caller_mask;
    pid_t keeper, api;                                       /* 0 for none. */
    enum { RELOAD_NONE, RELOAD_READ, RELOAD_FAILED } reload; /* Of `source`, at the last SIGHUP. */
    bool draining, stopping;
    int status;
};

/* api_process.c. Sends `ready`, and then a `launch` for each sandbox. Returns the exit status. */
int api_process_run(struct service *);

/* launcher.c. Forks a supervisor, and returns -1; or, in that, its exit status. The order is
 *
 *   launch {id, launch: see api/sandboxes/template.h, saved: the path for its files, resuming: from
 *           those, policy: absent for a pool} and the supervisor's end of its channel. */
int launcher_launch(struct service *, struct message *order);
void launcher_open(struct service *); /* Before the first launch. */

/* forget.c. For `forget` {id}: removes the image of that name, if there is one. */
void forget_image(const struct message *order);
/* Those that a killed service had yet to remove. Call it before the API process starts. */
void forget_unused_images(const struct service *);

/* pull.c. Forks a process for `pull` {source, id, path: of its contents, policy, key} and its end
 * of a channel. That reads `login` {user} with the password as its bytes, and sends `progress`, and
 * then `pulled` or `failed`, with text as their bytes. */
void pull_start(const struct service *, const struct message *order);

/* transfer.c. Forks a process for `transfer` and its end of a channel. That uses the fleet's
 * registry, and sends `done` {digest} unless it fails. The order is one of
 *
 *   {action: "push", id, path, image}   the file at `path`, or if `image` the stored image `id`
 *   {action: "pull", id, path, image, digest}   for an image, `path` becomes an empty file
 *   {action: "delete", digest} */
void transfer_start(const struct service *, const struct message *order);
MUST_USE bool transfer_check_settings(const struct fleet_spec *, struct problem *);

/* fleet_secrets.c. The fleet's keys and the store's password may come from a backend, whose login
 * the API process must not have. So a short-lived child fetches them, before environment_reduce. */
struct fleet_secrets;
void fleet_secrets_fetch(struct service *);
MUST_USE bool fleet_secrets_receive(struct service *, struct fleet_secrets *, struct problem *);

/* environment.c. Wipes every variable that only the keeper needs. */
void environment_reduce(const struct api_spec *);
