#include "audit/read/page.h"

#include "base/encoding.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

static const struct asset {
    const char *name, *bytes;
    size_t len;
} assets[] = {
#include "audit_data.inc"
};

/* Each imports only from those before it. */
static const char *const modules[] = {"format.js",  "record.js",   "describe.js",
                                      "filters.js", "timeline.js", "overview.js",
                                      "events.js",  "live.js",     "main.js"};

static struct slice asset_named(const char *name)
{
    size_t i = 0;
    while (i < COUNT_OF(assets) && strcmp(assets[i].name, name) != 0)
        i++;
    INVARIANT(i < COUNT_OF(assets));
    return (struct slice){assets[i].bytes, assets[i].len};
}

/* A page that is one file cannot import, so the modules are joined into one scope. For that, each
 * import is one line, and no two modules use one name at their top level. */
static void join_modules(struct buf *script)
{
    for (size_t i = 0; i < COUNT_OF(modules); i++) {
        for (struct slice rest = asset_named(modules[i]); rest.len;) {
            struct slice line = slice_take_item(&rest, '\n');
            if (slice_starts(line, SLICE("import ")))
                continue;
            slice_take_prefix(&line, SLICE("export "));
            buf_add(script, line);
            buf_add_byte(script, '\n');
        }
    }
}

/* Nothing but '<' can end a script element, and in JSON it stands only inside strings. */
static void add_inert_json(struct buf *page, struct slice json)
{
    struct slice before;
    while (slice_take_until(&json, '<', &before)) {
        buf_add(page, before);
        buf_add_text(page, "\\u003c");
    }
    buf_add(page, json);
}

static void allow_by_digest(struct buf *policy, const char *directive, struct slice bytes)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    INVARIANT(EVP_Digest(bytes.at, bytes.len, digest, NULL, EVP_sha256(), NULL));
    buf_printf(policy, "; %s 'sha256-", directive);
    base64_encode(policy, (struct slice){(char *)digest, sizeof digest});
    buf_add_byte(policy, '\'');
}

/* page.html has the blanks @policy@, @style@, @data@ and @script@. */
void audit_page_write(struct slice data, enum page_mode mode, struct buf *page)
{
    struct slice style = asset_named("page.css");
    AUTO_BUF struct buf script = {0};
    join_modules(&script);
    for (struct slice rest = asset_named("page.html"); rest.len;) {
        buf_add(page, slice_take_item(&rest, '@'));
        struct slice blank = slice_take_item(&rest, '@');
        if (slice_equal(blank, SLICE("policy"))) {
            buf_add_text(page, "default-src 'none'; base-uri 'none'; form-action 'none'");
            buf_add_text(page, mode == PAGE_LIVE ? "; connect-src 'self'" : "");
            allow_by_digest(page, "style-src", style);
            allow_by_digest(page, "script-src", buf_slice(&script));
        } else if (slice_equal(blank, SLICE("style"))) {
            buf_add(page, style);
        } else if (slice_equal(blank, SLICE("data"))) {
            add_inert_json(page, data);
        } else if (slice_equal(blank, SLICE("script"))) {
            buf_add(page, buf_slice(&script));
        }
    }
    if (script.failed || page->failed)
        must_have(NULL);
}
