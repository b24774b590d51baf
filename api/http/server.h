/* The listener: HTTP/1.1 in the clear, or HTTP/1.1 and HTTP/2 under TLS. */
#pragma once

#include "api/http/request.h"
#include "base/problem.h"
#include "policy/spec/gateway.h"

#include <openssl/types.h>

enum { API_HEAD_MS = 30 * 1000, API_IDLE_MS = 10 * 60 * 1000 };

struct api_server;

/* Reads the certificate and key that `listen` names. NULL on failure. */
SSL_CTX *api_server_load_tls(const struct listen_spec *listen, struct problem *);
/* Takes the listening socket, and `tls`, which may be NULL. */
struct api_server *api_server_open(struct api *, struct loop *, int listener, SSL_CTX *tls,
                                   void (*serve)(struct api_request *));
/* Cuts every request. It runs the loop, so call it from outside. Ignores NULL. */
void api_server_close(struct api_server *);
