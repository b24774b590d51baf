/* The server's side of SOCKS5 (RFC 1928) and its login (RFC 1929). Pure. */
#pragma once

#include "base/fault.h"
#include "base/url.h"

enum { SOCKS5_VERSION = 5 };

enum socks5_result { SOCKS5_INCOMPLETE, SOCKS5_TAKEN, SOCKS5_INVALID };
enum socks5_method { SOCKS5_NO_LOGIN = 0, SOCKS5_LOGIN = 2, SOCKS5_NO_METHOD = 0xff };

/* Each takes one message from the front of `rest`, which is changed only if it is taken. */

/* Chooses a login if one is offered, since that is how a token arrives. */
enum socks5_result socks5_take_methods(struct slice *rest, enum socks5_method *chosen);
enum socks5_result socks5_take_login(struct slice *rest, struct slice *user,
                                     struct slice *password);
/* BIND and UDP ASSOCIATE are invalid. */
enum socks5_result socks5_take_connect(struct slice *rest, struct host *host, uint16_t *port);

void socks5_write_method(struct buf *out, enum socks5_method method);
void socks5_write_login_result(struct buf *out, bool accepted);
void socks5_write_reply(struct buf *out, enum fault fault);
