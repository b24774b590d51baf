#include "proxy/filter/git_push.h"

#include "base/encoding.h"
#include "policy/spec/govern.h"

enum { LENGTH_DIGITS = 4, PACKET_MAX_BYTES = 65520, SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

static bool take_object_id(struct slice *line, bool *is_zero)
{
    struct slice id;
    if (!slice_take_until(line, ' ', &id) || (id.len != SHA1_DIGITS && id.len != SHA256_DIGITS))
        return false;
    *is_zero = true;
    for (size_t i = 0; i < id.len; i++) {
        if (hex_digit_value(id.at[i]) < 0)
            return false;
        *is_zero &= id.at[i] == '0';
    }
    return true;
}

/* git-check-ref-format's rules, as far as they keep a name from standing for another. */
static bool is_ref(struct slice ref)
{
    if (ref.len > GOVERNED_NAME_BYTES || !slice_starts(ref, SLICE("refs/")) ||
        slice_ends(ref, SLICE("/")))
        return false;
    for (size_t i = 1; i < ref.len; i++) {
        unsigned char c = (unsigned char)ref.at[i];
        char before = ref.at[i - 1];
        if (c <= ' ' || c == 0x7f || slice_has_byte(SLICE("~^:?*[\\"), (char)c) ||
            (before == '/' && (c == '/' || c == '.')) || (before == '.' && c == '.') ||
            (before == '@' && c == '{'))
            return false;
    }
    return true;
}

static bool parse_command(struct slice line, struct git_command *command)
{
    bool creates;
    if (!take_object_id(&line, &creates) || !take_object_id(&line, &command->deletes))
        return false;
    command->ref = line;
    return is_ref(line);
}

static void note_capabilities(struct git_push *push, struct slice list)
{
    while (list.len) {
        struct slice name = slice_take_item(&list, ' ');
        push->wants_report |= slice_starts(name, SLICE("report-status"));
        push->wants_sideband |= slice_equal(name, SLICE("side-band-64k"));
    }
}

/* git joins a certificate's packets and splits them into lines again, so each must be one whole
 * line. Any line that begins as a command does is held to be one, wherever it stands. GIT_READ_MORE
 * is for a line that says nothing of refs. */
static enum git_read read_certificate_line(struct git_push *push, struct slice packet,
                                           struct git_command *command)
{
    struct slice line;
    if (!slice_take_until(&packet, '\n', &line) || packet.len || slice_has_byte(line, '\0'))
        return GIT_READ_MALFORMED;
    if (slice_equal(line, SLICE("push-cert-end")))
        push->section = GIT_COMMANDS;
    struct slice start = line;
    bool is_zero;
    if (!take_object_id(&start, &is_zero))
        return GIT_READ_MORE;
    return parse_command(line, command) ? GIT_READ_COMMAND : GIT_READ_MALFORMED;
}

static enum git_read read_line(struct git_push *push, struct slice packet,
                               struct git_command *command)
{
    if (slice_ends(packet, SLICE("\n")))
        packet.len--;
    struct slice line = slice_take_item(&packet, '\0');
    note_capabilities(push, packet);
    if (slice_equal(line, SLICE("push-cert"))) {
        push->section = GIT_CERTIFICATE;
        return GIT_READ_MORE;
    }
    if (slice_starts(line, SLICE("shallow ")))
        return GIT_READ_MORE;
    return parse_command(line, command) ? GIT_READ_COMMAND : GIT_READ_MALFORMED;
}

enum git_read git_push_next(struct git_push *push, struct slice body, struct git_command *command)
{
    while (push->section != GIT_PACK) {
        struct slice rest = slice_after(body, push->offset), digits, packet;
        uint64_t length;
        if (!slice_take(&rest, LENGTH_DIGITS, &digits))
            return GIT_READ_MORE;
        if (!slice_hex_to_u64(digits, &length) || length > PACKET_MAX_BYTES)
            return GIT_READ_MALFORMED;
        if (length == 0 && push->section == GIT_COMMANDS) {
            push->section = GIT_PACK;
            break;
        }
        if (length <= LENGTH_DIGITS)
            return GIT_READ_MALFORMED;
        if (!slice_take(&rest, length - LENGTH_DIGITS, &packet))
            return GIT_READ_MORE;
        enum git_read result = push->section == GIT_CERTIFICATE
                                   ? read_certificate_line(push, packet, command)
                                   : read_line(push, packet, command);
        if (result == GIT_READ_MALFORMED)
            return result;
        push->offset += length;
        if (result == GIT_READ_COMMAND)
            return result;
    }
    return GIT_READ_DONE;
}

void git_report_add(struct buf *lines, struct slice ref, const char *reason)
{
    size_t length = LENGTH_DIGITS + strlen("ng  \n") + ref.len + strlen(reason);
    buf_printf(lines, "%04zxng %.*s %s\n", length, SLICE_ARG(ref), reason);
}

static void add_in_band(struct buf *out, struct slice bytes, bool sideband)
{
    while (bytes.len) {
        struct slice part = slice_first(bytes, PACKET_MAX_BYTES - LENGTH_DIGITS - 1);
        if (sideband)
            buf_printf(out, "%04zx\1", LENGTH_DIGITS + 1 + part.len);
        buf_add(out, part);
        bytes = slice_after(bytes, part.len);
    }
}

void git_report_finish(struct slice lines, bool sideband, struct buf *out)
{
    add_in_band(out, SLICE("000eunpack ok\n"), sideband);
    add_in_band(out, lines, sideband);
    add_in_band(out, SLICE("0000"), sideband);
    if (sideband)
        buf_add(out, SLICE("0000"));
}
