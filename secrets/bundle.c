#include "secrets/bundle.h"

#include "base/encoding.h"
#include "secrets/scrub.h"
#include "upstream/upstream.h"

/* A shorter piece of base64 would turn up in ordinary text by chance. */
enum { MIN_BASE64_PATTERN_BYTES = 4 };

struct secret_bundle {
    unsigned references;
    struct arena arena;
    struct slice *texts;
    const struct scrub_patterns *patterns;
};

struct builder {
    struct arena *arena;
    struct buf patterns; /* Of struct slice. */
    struct buf scratch;
};

/* Moves what was written in `scratch` to the arena. */
static struct slice keep_scratch(struct builder *b)
{
    struct slice kept = arena_copy(b->arena, buf_slice(&b->scratch));
    buf_truncate(&b->scratch, 0);
    return kept;
}

static void add_pattern(struct builder *b, struct slice pattern)
{
    buf_add(&b->patterns, (struct slice){(const char *)&pattern, sizeof pattern});
}

/* Adds the pattern, and the same with each byte of `from` replaced by that of `to`. */
static void add_with_variant(struct builder *b, struct slice pattern, struct slice from,
                             const char *to)
{
    add_pattern(b, pattern);
    for (size_t i = 0; i < pattern.len; i++) {
        size_t at = slice_find_byte(from, pattern.at[i]);
        buf_add_byte(&b->scratch, *(at < from.len ? &to[at] : &pattern.at[i]));
    }
    add_pattern(b, keep_scratch(b));
}

/* Inside Basic, a value may begin at any of three offsets in a group of base64, after a user name
 * that the client chose. Each pattern is the characters that depend on the value alone. */
static void add_base64_patterns(struct builder *b, struct slice value)
{
    for (size_t offset = 0; offset < 3; offset++) {
        AUTO_BUF struct buf shifted = {.sensitive = true};
        buf_add(&shifted, (struct slice){"::", offset});
        buf_add(&shifted, value);
        b->scratch.failed |= shifted.failed;
        base64_encode(&b->scratch, buf_slice(&shifted));
        struct slice whole = slice_first(keep_scratch(b), shifted.len * 8 / 6);
        struct slice own = slice_after(whole, (offset * 8 + 5) / 6);
        if (own.len >= MIN_BASE64_PATTERN_BYTES)
            add_with_variant(b, own, SLICE("+/"), "-_");
    }
}

/* The scrubber itself sees through escapes. A form writes a space as '+'. */
static void add_forms(struct builder *b, struct slice value)
{
    if (value.len == 0)
        return;
    add_with_variant(b, arena_copy(b->arena, value), SLICE(" "), "+");
    add_base64_patterns(b, value);
}

static void add_patterns(struct builder *b, const struct inject_text *text,
                         const struct secret_fields *secrets)
{
    for (size_t i = 0; i < text->part_count; i++) {
        const struct inject_part *part = &text->parts[i];
        if (part->is_secret && part->field < secrets[part->secret].count)
            add_forms(b, secrets[part->secret].at[part->field]);
    }
}

static struct slice render(struct builder *b, const struct inject_text *text,
                           const struct secret_fields *secrets)
{
    for (size_t i = 0; i < text->part_count; i++) {
        const struct inject_part *part = &text->parts[i];
        buf_add(&b->scratch,
                part->is_secret ? secrets[part->secret].at[part->field] : part->literal);
    }
    struct slice plain = keep_scratch(b);
    if (text->place == INJECT_QUERY) {
        percent_encode(&b->scratch, plain);
        return keep_scratch(b);
    }
    if (text->place != INJECT_BASIC)
        return plain;
    buf_add(&b->scratch, SLICE("Basic "));
    base64_encode(&b->scratch, plain);
    struct slice header = keep_scratch(b);
    add_pattern(b, slice_after(header, SLICE("Basic ").len));
    return header;
}

struct secret_bundle *secret_bundle_new(const struct inject_spec *inject,
                                        const struct secret_fields *current,
                                        const struct secret_fields *earlier)
{
    struct secret_bundle *bundle = calloc(1, sizeof *bundle);
    if (!bundle)
        return NULL;
    bundle->references = 1;
    bundle->arena.sensitive = true;
    bundle->texts = ARENA_NEW(&bundle->arena, struct slice, inject->text_count);

    struct builder b = {.arena = &bundle->arena, .scratch.sensitive = true};
    for (size_t i = 0; bundle->texts && i < inject->text_count; i++) {
        bundle->texts[i] = render(&b, &inject->texts[i], current);
        add_patterns(&b, &inject->texts[i], current);
        add_patterns(&b, &inject->texts[i], earlier);
    }
    if (!bundle->arena.failed && !b.scratch.failed && !b.patterns.failed)
        bundle->patterns = scrub_compile(&bundle->arena, (const void *)buf_slice(&b.patterns).at,
                                         b.patterns.len / sizeof(struct slice));
    buf_free(&b.patterns);
    buf_free(&b.scratch);
    if (bundle->patterns)
        return bundle;
    secret_bundle_release(bundle);
    return NULL;
}

struct secret_bundle *secret_bundle_hold(struct secret_bundle *bundle)
{
    bundle->references++;
    return bundle;
}

void secret_bundle_release(struct secret_bundle *bundle)
{
    if (!bundle || --bundle->references > 0)
        return;
    arena_free(&bundle->arena);
    free(bundle);
}

const struct slice *secret_bundle_reveal(const struct secret_bundle *bundle,
                                         const struct verified_peer *peer, const struct url *judged,
                                         bool plaintext)
{
    bool protected = verified_peer_is_tls(peer) || (plaintext && judged->scheme == SCHEME_HTTP);
    bool intended = verified_peer_port(peer) == judged->port &&
                    slice_equal(host_slice(verified_peer_host(peer)), host_slice(&judged->host));
    return protected && intended ? bundle->texts : NULL;
}

const struct scrub_patterns *secret_bundle_patterns(const struct secret_bundle *bundle)
{
    return bundle->patterns;
}
