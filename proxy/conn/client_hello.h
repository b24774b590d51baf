/* Reads the server name from the start of a TLS connection, before anything answers it. Pure. */
#pragma once

#include "base/url.h"

enum { CLIENT_HELLO_BYTES = 64 * KIB }; /* On the wire, with its records' headers. */

enum hello_result { HELLO_INCOMPLETE, HELLO_READ, HELLO_INVALID };

bool client_hello_begins(struct slice bytes); /* Judges by the first byte. */
/* `name` is left empty if there is none. Two names are invalid: an origin might read the other. */
enum hello_result client_hello_read(struct slice bytes, struct host *name);
