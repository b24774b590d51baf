#include "guest/protocol.h"

#include "guest/fields.h"

enum { TYPE_SHIFT = 24, NUMBER_BYTES = 4, MAX_ERRNO = 4095 };
enum { FROM_BOTH = GUEST_FROM_HOST | GUEST_FROM_GUEST };

static const struct frame_rule {
    unsigned senders;
    uint32_t least_bytes, most_bytes;
} frame_rules[] = {
    [GUEST_OPEN] = {GUEST_FROM_HOST, 1, GUEST_MAX_REQUEST_BYTES},
    [GUEST_DATA] = {FROM_BOTH, 1, GUEST_MAX_DATA_BYTES},
    [GUEST_EOF] = {FROM_BOTH, 0, 0},
    [GUEST_CREDIT] = {FROM_BOTH, NUMBER_BYTES, NUMBER_BYTES},
    [GUEST_SIGNAL] = {GUEST_FROM_HOST, NUMBER_BYTES, NUMBER_BYTES},
    [GUEST_RESIZE] = {GUEST_FROM_HOST, NUMBER_BYTES, NUMBER_BYTES},
    [GUEST_UNREAD] = {GUEST_FROM_HOST, NUMBER_BYTES, NUMBER_BYTES},
    [GUEST_CANCEL] = {GUEST_FROM_HOST, 0, 0},
    [GUEST_STARTED] = {GUEST_FROM_GUEST, NUMBER_BYTES, NUMBER_BYTES},
    [GUEST_STDERR] = {GUEST_FROM_GUEST, 1, GUEST_MAX_DATA_BYTES},
    [GUEST_STOPPED] = {GUEST_FROM_GUEST, NUMBER_BYTES, NUMBER_BYTES},
    [GUEST_END] = {GUEST_FROM_GUEST, 0, GUEST_MAX_RESULT_BYTES},
};

#define REQUEST(member) offsetof(struct guest_request, member)
static const struct guest_field request_table[] = {
    {REQUEST(operation), GUEST_FIELD_NUMBER, GUEST_ADOPT},
    {REQUEST(flags), GUEST_FIELD_NUMBER, 2 * GUEST_ANY_FILE - 1},
    {REQUEST(version), GUEST_FIELD_NUMBER, UINT32_MAX},
    {REQUEST(user), GUEST_FIELD_TEXT},
    {REQUEST(directory), GUEST_FIELD_TEXT},
    {REQUEST(environment), GUEST_FIELD_PAIRS},
    {REQUEST(max_processes), GUEST_FIELD_NUMBER, UINT64_MAX},
    {REQUEST(cpu_seconds), GUEST_FIELD_NUMBER, UINT64_MAX},
    {REQUEST(timeout_ms), GUEST_FIELD_NUMBER, INT64_MAX},
    {REQUEST(arguments), GUEST_FIELD_LIST},
    {REQUEST(stdio), GUEST_FIELD_NUMBER, GUEST_INHERIT},
    {REQUEST(rows), GUEST_FIELD_NUMBER, UINT16_MAX},
    {REQUEST(columns), GUEST_FIELD_NUMBER, UINT16_MAX},
    {REQUEST(blocked_signals), GUEST_FIELD_NUMBER, UINT64_MAX},
    {REQUEST(port), GUEST_FIELD_NUMBER, UINT16_MAX},
    {REQUEST(path), GUEST_FIELD_TEXT},
    {REQUEST(target), GUEST_FIELD_TEXT},
    {REQUEST(offset), GUEST_FIELD_NUMBER, INT64_MAX},
    {REQUEST(length), GUEST_FIELD_NUMBER, INT64_MAX},
    {REQUEST(depth), GUEST_FIELD_NUMBER, UINT32_MAX},
    {REQUEST(mode), GUEST_FIELD_NUMBER, 07777},
    {REQUEST(attribute_prefix), GUEST_FIELD_TEXT},
    {REQUEST(attributes), GUEST_FIELD_PAIRS},
    {REQUEST(label), GUEST_FIELD_TEXT},
};
static const struct guest_fields request_fields = {request_table, COUNT_OF(request_table)};

#define RESULT(member) offsetof(struct guest_result, member)
static const struct guest_field result_table[] = {
    {RESULT(error), GUEST_FIELD_NUMBER, MAX_ERRNO},
    {RESULT(message), GUEST_FIELD_TEXT},
    {RESULT(status), GUEST_FIELD_NUMBER, UINT8_MAX},
    {RESULT(signal), GUEST_FIELD_NUMBER, GUEST_MAX_SIGNAL},
    {RESULT(timed_out), GUEST_FIELD_NUMBER, 1},
    {RESULT(cpu_ms), GUEST_FIELD_NUMBER, INT64_MAX},
    {RESULT(max_rss_bytes), GUEST_FIELD_NUMBER, INT64_MAX},
    {RESULT(io_read_bytes), GUEST_FIELD_NUMBER, INT64_MAX},
    {RESULT(io_write_bytes), GUEST_FIELD_NUMBER, INT64_MAX},
};
static const struct guest_fields result_fields = {result_table, COUNT_OF(result_table)};

int guest_exit_status(const struct guest_result *result)
{
    if (result->error)
        return result->status ? (int)result->status : GUEST_STATUS_FAILED;
    return (int)(result->signal ? GUEST_STATUS_SIGNAL_BASE + result->signal : result->status);
}

bool guest_signal_stops(int number)
{
    return number == SIGSTOP || number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

uint64_t guest_signal_bits(const sigset_t *set)
{
    uint64_t bits = 0;
    for (int number = 1; number <= GUEST_MAX_SIGNAL; number++)
        if (sigismember(set, number) == 1)
            bits |= 1ULL << (number - 1);
    return bits;
}

void guest_list_add(struct buf *list, const char *text)
{
    buf_add(list, (struct slice){text, strlen(text) + 1});
}

const char *guest_list_take(struct slice *list)
{
    struct slice item;
    return slice_take_until(list, '\0', &item) ? item.at : NULL;
}

static bool number_is_valid(enum guest_frame_type type, uint32_t number)
{
    uint32_t signal = number & UINT8_MAX;
    if (type == GUEST_SIGNAL)
        return signal && signal <= GUEST_MAX_SIGNAL && number >> 8 <= GUEST_REACH_GROUP;
    if (type == GUEST_STOPPED)
        return number == signal && guest_signal_stops((int)signal);
    if (type == GUEST_CREDIT)
        return number && number <= GUEST_WINDOW_BYTES;
    if (type == GUEST_STARTED)
        return number <= INT32_MAX;
    return type != GUEST_UNREAD || number < GUEST_CHANNELS;
}

enum guest_parse guest_frame_take(struct slice *rest, enum guest_sender sender,
                                  struct guest_frame *frame)
{
    struct slice bytes = *rest;
    uint32_t word;
    *frame = (struct guest_frame){0};
    if (!slice_take_u32(&bytes, &frame->stream) || !slice_take_u32(&bytes, &word))
        return GUEST_INCOMPLETE;
    uint32_t type = word >> TYPE_SHIFT, len = word & ((1U << TYPE_SHIFT) - 1);
    if (type >= COUNT_OF(frame_rules))
        return GUEST_INVALID;
    const struct frame_rule *rule = &frame_rules[type];
    if (!(rule->senders & sender) || len < rule->least_bytes || len > rule->most_bytes)
        return GUEST_INVALID;
    if (!slice_take(&bytes, len, &frame->payload))
        return GUEST_INCOMPLETE;
    frame->type = (enum guest_frame_type)type;
    struct slice number = frame->payload;
    if (rule->most_bytes == NUMBER_BYTES &&
        (!slice_take_u32(&number, &frame->number) || !number_is_valid(frame->type, frame->number)))
        return GUEST_INVALID;
    *rest = bytes;
    return GUEST_PARSED;
}

static void add_header(struct buf *out, uint32_t stream, enum guest_frame_type type, size_t len)
{
    INVARIANT(len <= frame_rules[type].most_bytes);
    buf_add_u32(out, stream);
    buf_add_u32(out, (uint32_t)type << TYPE_SHIFT | (uint32_t)len);
}

void guest_frame_add(struct buf *out, uint32_t stream, enum guest_frame_type type,
                     struct slice payload)
{
    add_header(out, stream, type, payload.len);
    buf_add(out, payload);
}

void guest_number_add(struct buf *out, uint32_t stream, enum guest_frame_type type, uint32_t number)
{
    add_header(out, stream, type, NUMBER_BYTES);
    buf_add_u32(out, number);
}

bool guest_request_add(struct buf *out, uint32_t stream, const struct guest_request *request)
{
    size_t size = guest_fields_size(request_fields, request);
    if (size > GUEST_MAX_REQUEST_BYTES)
        return false;
    add_header(out, stream, GUEST_OPEN, size);
    guest_fields_add(out, request_fields, request);
    return true;
}

void guest_result_add(struct buf *out, uint32_t stream, const struct guest_result *result)
{
    add_header(out, stream, GUEST_END, guest_fields_size(result_fields, result));
    guest_fields_add(out, result_fields, result);
}

bool guest_request_parse(struct slice payload, struct guest_request *request)
{
    *request = (struct guest_request){0};
    if (!guest_fields_parse(payload, request_fields, request))
        return false;
    uint64_t operation = request->operation;
    bool needs_target = operation == GUEST_RENAME || operation == GUEST_UNPACK;
    return operation && (operation != GUEST_SPAWN || request->arguments.len) &&
           (operation != GUEST_CONNECT || request->port) &&
           (operation < GUEST_READ || operation == GUEST_ADOPT || request->path) &&
           slice_of(request->label).len <= GUEST_MAX_LABEL_BYTES &&
           (!needs_target || request->target) &&
           (!request->attributes.len || request->attribute_prefix);
}

bool guest_result_parse(struct slice payload, struct guest_result *result)
{
    *result = (struct guest_result){.message = ""};
    return guest_fields_parse(payload, result_fields, result);
}
