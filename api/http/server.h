/* The listener: HTTP/1.1 in the clear, or HTTP/1.1 and HTTP/2 under TLS. */
#pragma once

#include "api/http/request.h"
#include "base/problem.h"
#include "policy/spec/gateway.h"

enum { API_HEAD_MS = 30 * 1000, API_IDLE_MS = 10 * 60 * 1000 };

struct api_server;

/* Takes the listening socket. Reads the certificate and key that `listen` names, if any. */
struct api_server *api_server_open(struct api *, struct loop *, int listener,
                                   const struct listen_spec *listen,
                                   void (*serve)(struct api_request *), struct problem *);
/* Cuts every request. It runs the loop, so call it from outside. Ignores NULL. */
void api_server_close(struct api_server *);
