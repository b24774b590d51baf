/* Bytes as text, and back. Each function appends to `out`. */
#pragma once

#include "base/buf.h"

void hex_encode(struct buf *out, struct slice bytes); /* Lower case. */
int hex_digit_value(char digit);                      /* -1 if it is none. */

void base64_encode(struct buf *out, struct slice bytes);
void base64url_encode(struct buf *out, struct slice bytes);      /* Unpadded. */
MUST_USE bool base64_decode(struct buf *out, struct slice text); /* Either alphabet. */

void percent_encode(struct buf *out, struct slice bytes); /* All but A-Za-z0-9-._~ */
void percent_decode(struct buf *out, struct slice text);  /* A stray '%' stays as it is. */

/* A quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
void json_quote(struct buf *out, struct slice bytes);

/* Safe to show on a terminal: control characters (C0, DEL, C1), marks that reorder text, and
 * bytes that are not UTF-8 become \xNN. */
void terminal_escape(struct buf *out, struct slice bytes);

/* The length of the well-formed UTF-8 character at the front, or 0. */
size_t utf8_char_length(struct slice bytes);
