/* Requests that go into a sandbox: commands, files, ports and the code interpreter. */
#pragma once

#include "api/sandboxes/sandbox.h"

/* `sandbox` and `port` are set, the sandbox is running with its guest open, and the caller has
 * shown whatever token or signature the port needs (api/routes/access.c). The body has not been
 * read. */
void inside_serve(struct api_request *);
