/* Assembles the page from the files in audit/data/: one document, with its style, script and data
 * inside. `yett report` saves it, and `yett watch --web` serves it. */
#pragma once

#include "base/buf.h"

enum page_mode {
    PAGE_FILE, /* It may load nothing. */
    PAGE_LIVE, /* It may fetch from the server that it came from. */
};

/* `data` is a JSON object. Ends the program without memory. */
void audit_page_write(struct slice data, enum page_mode mode, struct buf *page);
