/* HTTP/2 frames on the rig's bare socket. What arrives is shown as text, leaving out SETTINGS,
 * PING and WINDOW_UPDATE:
 *
 *   [1 HEADERS :status=200][1 DATA 2 END][3 RST 8][0 GOAWAY 3 0] */
#pragma once

#include "rig.h"

#include <nghttp2/nghttp2.h>

enum { END = NGHTTP2_FLAG_END_STREAM };

void h2_serve(void); /* These start a rig and exchange SETTINGS. */
void h2_connect(void);

void add_frame(struct buf *out, uint8_t type, uint8_t flags, uint32_t id, struct slice payload);
/* `fields` is "name=value|name=value". A large block goes on in CONTINUATION frames. */
void add_headers(struct buf *out, uint8_t flags, uint32_t id, const char *fields);

void send_frame(uint8_t type, uint8_t flags, uint32_t id, struct slice payload);
void send_headers(uint8_t flags, uint32_t id, const char *fields);
void send_reset(uint32_t id, uint8_t code);

/* What has arrived since the last call; valid until the next. */
const char *frames_seen(void);
#define assert_frames(expected) assert_string_equal(frames_seen(), expected)
extern size_t window_granted; /* The sum of the WINDOW_UPDATEs seen for streams. */
