#include "base/problem.h"

#include "base/encoding.h"

#include <errno.h>

/* Formats aside first, since an argument may be the problem's own text. Keeps errno. */
PRINTF_LIKE(3, 0)
static void compose(struct problem *problem, const char *tail, const char *format,
                    va_list arguments)
{
    int saved = errno;
    struct problem whole;
    vsnprintf(whole.text, sizeof whole.text, format, arguments);
    size_t len = strlen(whole.text);
    if (tail[0] && snprintf(whole.text + len, sizeof whole.text - len, ": %s", tail) < 0)
        whole.text[len] = '\0';
    *problem = whole;
    errno = saved;
}

bool problem_set(struct problem *problem, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(problem, "", format, arguments);
    va_end(arguments);
    return false;
}

bool problem_errno(struct problem *problem, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(problem, strerror(errno), format, arguments);
    va_end(arguments);
    return false;
}

bool problem_prefix(struct problem *problem, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(problem, problem->text, format, arguments);
    va_end(arguments);
    return false;
}

void say(const char *format, ...)
{
    AUTO_BUF struct buf raw = {0};
    AUTO_BUF struct buf line = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&raw, format, arguments);
    va_end(arguments);
    buf_add_text(&line, "yett: ");
    terminal_escape(&line, buf_slice(&raw));
    buf_add_byte(&line, '\n');
    fputs(raw.failed || line.failed ? "yett: out of memory\n" : buf_text(&line), stderr);
}
