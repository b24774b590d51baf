/* What a fleet (api/fleet/) adds to the work on sandboxes and templates. A single service has no
 * hooks. Each wait is called back from the loop. */
#pragma once

#include "api/http/request.h"

struct api_hooks {
    /* Records a new sandbox in the store. The result has `full` if the key has no room for it. */
    void (*admit)(struct api_sandbox *, struct api_wait *);
    void (*release)(struct api_sandbox *); /* Callers can no longer name one that was admitted. */

    /* See catalog_refresh and catalog_await_stored in api/templates/catalog.h. */
    void (*refresh_catalog)(struct api *, struct api_key *, bool changing, struct api_wait *);
    void (*await_stored)(struct api *, struct api_key *, struct api_wait *);

    /* See api/templates/contents.h. */
    void (*publish)(struct api *, json_t *launch, struct api_wait *);
    void (*fetch)(struct api *, const json_t *launch, struct api_wait *);
    void (*withdraw)(struct api *, const char *digest);
};
