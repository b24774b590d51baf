/* Keys get pasted into the wrong place of a policy, and messages about it end up in logs. */
#pragma once

#include "base/buf.h"

/* A guess from its shape: a long word that does not read like words. */
bool text_holds_key(struct slice text);

/* Appends the text with each such word cut to its first few letters. */
void write_without_keys(struct slice text, struct buf *out);
