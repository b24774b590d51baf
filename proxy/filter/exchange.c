#include "proxy/filter/exchange.h"

#include "audit/write/log.h"

PRINTF_LIKE(2, 0)
static struct slice format_text(struct exchange *x, const char *format, va_list arguments)
{
    AUTO_BUF struct buf text = {0};
    buf_vprintf(&text, format, arguments);
    return arena_copy(&x->arena, buf_slice(&text));
}

enum fault exchange_refuse(struct exchange *x, enum fault fault, const char *reason_format, ...)
{
    va_list arguments;
    va_start(arguments, reason_format);
    x->reply.fault = fault;
    x->reply.reason = format_text(x, reason_format, arguments);
    x->reply.hint = SLICE("");
    va_end(arguments);
    return fault;
}

enum fault exchange_hint(struct exchange *x, const char *hint_format, ...)
{
    va_list arguments;
    va_start(arguments, hint_format);
    x->reply.hint = format_text(x, hint_format, arguments);
    va_end(arguments);
    return x->reply.fault;
}

enum fault exchange_out_of_memory(struct exchange *x)
{
    x->reply = (struct reply){.fault = FAULT_NO_RESOURCES};
    return FAULT_NO_RESOURCES;
}

void exchange_note_secret(struct exchange *x, const char *name)
{
    for (size_t i = 0; i < x->secret_count; i++)
        if (strcmp(x->secret_names[i], name) == 0)
            return;
    if (x->secret_count < EXCHANGE_MAX_SECRETS)
        x->secret_names[x->secret_count++] = name;
}

void exchange_write_id(const struct exchange *x)
{
    audit_text(x->worker->audit, "request_id", (struct slice){x->id.digits, sizeof x->id.digits});
}
