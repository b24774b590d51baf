#include "gateway/protocol.h"

#include "base/encoding.h"

struct message protocol_why(const char *type, const char *why)
{
    /* A problem may quote a file or be cut inside a character, and jansson takes only UTF-8. */
    AUTO_BUF struct buf text = {0};
    json_quote(&text, slice_of(why));
    json_t *clean = json_loads(buf_text(&text), JSON_DECODE_ANY, NULL);
    return (struct message){json_pack("{ss so}", "type", type, "why", clean)};
}
