#include "unit.h"

#include "base/clock.h"
#include "base/file.h"
#include "secrets/backends/call.h"
#include "secrets/sigv4.h"

#include <glob.h>

/* AWS's published example keys. */
#define SUITE_KEY SLICE("wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY")
#define S3_KEY SLICE("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")
#define ZEROS "0000000000000000000000000000000000000000000000000000000000000000"

enum { SUITE_CASES = 38, MAX_FIELDS = 16 };

static struct sigv4_signer signer_at(struct slice key, struct slice date, struct slice service)
{
    struct sigv4_signer signer = {.signature = ZEROS};
    int64_t wall_ms = 0;
    assert_true(rfc3339_parse(date, &wall_ms));
    assert_true(sigv4_begin(&signer, key, wall_ms, SLICE("us-east-1"), service));
    return signer;
}

static void test_the_known_request(void **state UNUSED)
{
    struct sigv4_signer signer =
        signer_at(SUITE_KEY, SLICE("2015-08-30T12:36:00Z"), SLICE("service"));
    struct field fields[] = {{SLICE("X-Amz-Date"), slice_of(signer.time)},
                             {SLICE("Host"), SLICE("example.amazonaws.com")}};
    char digest[SIGV4_HEX_BYTES + 1];
    assert_true(sha256_hex(SLICE(""), digest));
    struct sigv4_request request = {SLICE("GET"), SLICE("/"), .fields = fields, .field_count = 2,
                                    .payload = slice_of(digest)};
    AUTO_BUF struct buf header = {0};
    assert_true(sigv4_sign(&signer, &request, SLICE("ID"), &header));
    assert_slice(buf_slice(&header),
                 "AWS4-HMAC-SHA256 Credential=ID/20150830/us-east-1/service/aws4_request, "
                 "SignedHeaders=host;x-amz-date, "
                 "Signature=5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31");
}

static void test_the_known_chunk(void **state UNUSED)
{
    static char data[64 * KIB];
    memset(data, 'a', sizeof data);
    struct sigv4_signer signer = signer_at(S3_KEY, SLICE("2013-05-24T00:00:00Z"), SLICE("s3"));
    memcpy(signer.signature, "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9",
           sizeof signer.signature);
    assert_true(sigv4_sign_chunk(&signer, (struct slice){data, sizeof data}));
    assert_string_equal(signer.signature,
                        "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648");
}

static struct slice read_beside(struct arena *arena, const char *directory, const char *name)
{
    AUTO_BUF struct buf text = {0};
    struct problem problem;
    if (!file_read(arena_printf(arena, "%s%s", directory, name).at, MIB, &text, &problem))
        fail_msg("%s", problem.text);
    return arena_copy(arena, buf_slice(&text));
}

/* The suite's requests have spaces in their paths, and folded lines. Leaves the body in `text`. */
static void read_request(struct slice *text, struct sigv4_request *request, struct field *fields)
{
    struct slice line = slice_take_item(text, '\n');
    request->method = slice_take_item(&line, ' ');
    request->query = slice_first(line, line.len - SLICE(" HTTP/1.1").len);
    request->path = slice_take_item(&request->query, '?');
    while ((line = slice_take_item(text, '\n')).len) {
        struct field *next = &fields[request->field_count];
        if (line.at[0] == ' ' && request->field_count) {
            next[-1].value.len += 1 + line.len;
            continue;
        }
        next->name = slice_take_item(&line, ':');
        next->value = line;
        request->field_count++;
    }
}

static void check_case(const char *directory)
{
    AUTO_ARENA struct arena arena = {0};
    json_t *context = json_loads(read_beside(&arena, directory, "context.json").at, 0, NULL);
    const json_t *keys = json_object_get(context, "credentials");
    struct sigv4_signer signer =
        signer_at(member_text(keys, "secret_access_key"), member_text(context, "timestamp"),
                  member_text(context, "service"));
    struct field fields[MAX_FIELDS];
    char digest[SIGV4_HEX_BYTES + 1];
    struct sigv4_request request = {.fields = fields, .payload = {digest, SIGV4_HEX_BYTES}};
    struct slice text = read_beside(&arena, directory, "request.txt");
    read_request(&text, &request, fields);
    assert_true(sha256_hex(text, digest));
    request.path_as_sent = json_is_false(json_object_get(context, "normalize"));
    fields[request.field_count++] = (struct field){SLICE("X-Amz-Date"), slice_of(signer.time)};
    if (member_text(keys, "token").len &&
        !json_is_true(json_object_get(context, "omit_session_token")))
        fields[request.field_count++] =
            (struct field){SLICE("X-Amz-Security-Token"), member_text(keys, "token")};
    if (json_is_true(json_object_get(context, "sign_body")))
        fields[request.field_count++] =
            (struct field){SLICE("X-Amz-Content-Sha256"), request.payload};

    AUTO_BUF struct buf header = {0};
    assert_true(sigv4_sign(&signer, &request, member_text(keys, "access_key_id"), &header));
    if (!strstr(read_beside(&arena, directory, "header-signed-request.txt").at, buf_text(&header)))
        fail_msg("%s: %s", directory, buf_text(&header));
    json_decref(context);
}

static void test_the_suite_of_aws(void **state UNUSED)
{
    glob_t found;
    if (glob("../shared/data/sigv4/*-*/", 0, NULL, &found) != 0)
        skip();
    assert_int_equal(found.gl_pathc, SUITE_CASES);
    for (size_t i = 0; i < found.gl_pathc; i++)
        check_case(found.gl_pathv[i]);
    globfree(&found);
}

static const char *sign_in_pieces(struct slice body, bool has_trailer, size_t size, struct buf *out)
{
    struct sigv4_signer signer = signer_at(S3_KEY, SLICE("2013-05-24T00:00:00Z"), SLICE("s3"));
    struct chunk_signer chunks = {&signer, has_trailer};
    const char *error = NULL;
    for (bool last = false; !last && !error; body = slice_after(body, size)) {
        struct slice passed = {0};
        last = body.len == 0;
        error = chunk_signer_feed(&chunks, slice_first(body, size), last, &passed);
        buf_add(out, passed);
    }
    chunk_signer_free(&chunks);
    return error;
}

#define CHUNK(size) size ";chunk-signature=" ZEROS "\r\n"
#define TRAILER "sum:1\n\r\nx-amz-trailer-signature:" ZEROS "\r\n\r\n"

static void test_any_split_of_chunks_gets_the_same_signatures(void **state UNUSED)
{
    const struct slice bodies[] = {SLICE(CHUNK("3") "a\nc\r\n" CHUNK("0") "\r\n"),
                                   SLICE(CHUNK("3") "a\nc\r\n" CHUNK("0") TRAILER)};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        AUTO_BUF struct buf whole = {0};
        assert_null(sign_in_pieces(bodies[i], i, bodies[i].len, &whole));
        assert_int_equal(whole.len, bodies[i].len);
        assert_null(strstr(buf_text(&whole), ZEROS));
        for (size_t size = 1; size < bodies[i].len; size++) {
            AUTO_BUF struct buf out = {0};
            assert_null(sign_in_pieces(bodies[i], i, size, &out));
            assert_slice(buf_slice(&out), buf_text(&whole));
        }
    }
}

static void test_malformed_chunks_are_refused(void **state UNUSED)
{
    const char *const bodies[] = {"",
                                  "3\r\nabc\r\n",
                                  ZEROS ZEROS "0",
                                  CHUNK("3") "abcd\r\n",
                                  CHUNK("3") "abc\r\n",
                                  CHUNK("100001"),
                                  CHUNK("0") "\r\nmore",
                                  CHUNK("0") TRAILER "more",
                                  CHUNK("0") "x-amz-trailer-signature:00\r\n\r\n"};
    AUTO_BUF struct buf out = {0};
    for (size_t i = 0; i < 2 * COUNT_OF(bodies); i++)
        assert_non_null(sign_in_pieces(slice_of(bodies[i / 2]), i % 2, 7, &out));

    AUTO_BUF struct buf body = {0};
    buf_printf(&body, CHUNK("0") "%*s" TRAILER, (int)(SIGV4_TRAILER_BYTES - strlen(TRAILER)), "");
    assert_null(sign_in_pieces(buf_slice(&body), true, 100, &out));
    buf_add_byte(&body, '\n');
    assert_non_null(sign_in_pieces(buf_slice(&body), true, 100, &out));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_known_request),
        cmocka_unit_test(test_the_known_chunk),
        cmocka_unit_test(test_the_suite_of_aws),
        cmocka_unit_test(test_any_split_of_chunks_gets_the_same_signatures),
        cmocka_unit_test(test_malformed_chunks_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
