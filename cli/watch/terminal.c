#include "cli/watch/terminal.h"

#include "audit/read/view.h"
#include "base/clock.h"
#include "base/file.h"
#include "cli/watch/screen.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

/* The alternate screen, with no cursor and no wrapping; and back. */
#define ENTER_SCREEN "\x1b[?1049h\x1b[?25l\x1b[?7l"
#define LEAVE_SCREEN "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"

enum { DEFAULT_WIDTH = 80, DEFAULT_HEIGHT = 24, INPUT_BYTES = 4 * KIB };

struct session {
    struct watched *watched;
    struct screen screen;
    struct questions questions;
    size_t chosen;
    struct buf chosen_key; /* Tells the chosen question from every other, from poll to poll. */
    int64_t armed_ms;      /* From when it takes a key. */
    struct buf frame;      /* As last drawn. */
};

static void key_of(const struct question *question, struct buf *key)
{
    buf_truncate(key, 0);
    buf_printf(key, "%s %s", question->sandbox->entry.name, question->id);
}

static void choose(struct session *session, size_t index)
{
    session->chosen = index;
    session->armed_ms = clock_ms() + TERMINAL_ARMING_MS;
    buf_truncate(&session->chosen_key, 0);
    if (index < session->questions.count)
        key_of(&session->questions.at[index], &session->chosen_key);
}

static void refresh_questions(struct session *session)
{
    questions_refresh(&session->questions, session->watched);
    AUTO_BUF struct buf key = {0};
    for (size_t i = 0; i < session->questions.count; i++) {
        key_of(&session->questions.at[i], &key);
        if (slice_equal(buf_slice(&key), buf_slice(&session->chosen_key))) {
            session->chosen = i;
            return;
        }
    }
    choose(session, 0);
}

static bool draw(struct session *session)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    session->screen.width = size.ws_col ? size.ws_col : DEFAULT_WIDTH;
    session->screen.height = size.ws_row ? size.ws_row : DEFAULT_HEIGHT;
    struct buf frame = {0};
    if (!screen_draw(&session->screen, &session->questions, session->chosen, &frame))
        session->armed_ms = INT64_MAX;
    else if (session->armed_ms == INT64_MAX)
        session->armed_ms = clock_ms() + TERMINAL_ARMING_MS;
    bool same = slice_equal(buf_slice(&frame), buf_slice(&session->frame));
    buf_free(&session->frame);
    session->frame = frame;
    return same || fd_write_all(STDOUT_FILENO, buf_slice(&frame));
}

static void answer_chosen(struct session *session, enum watch_answer answer)
{
    const struct question *question = &session->questions.at[session->chosen];
    struct problem *message = &session->screen.message;
    if (clock_ms() < session->armed_ms)
        problem_set(message, "Not answered: the question was too new. Read it, then press again.");
    else if (!question->offered[answer])
        problem_set(message, "This question cannot be answered with [%c].", answers[answer].key);
    else if (question_answer(question->sandbox, question->id, answer, message))
        problem_set(message, "Answered \"%s\": %s", answers[answer].label, question->request);
}

/* A key comes alone. Pasted text and unknown sequences hold letters too, and answer nothing. */
static bool take_key(struct session *session)
{
    char bytes[INPUT_BYTES];
    ssize_t n = read(STDIN_FILENO, bytes, sizeof bytes);
    if (n <= 0 || (n == 1 && bytes[0] == 'q'))
        return false;
    struct slice key = {bytes, n};
    size_t count = session->questions.count;
    if (!count)
        return true;
    if (slice_equal(key, SLICE("j")) || slice_equal(key, SLICE("\x1b[B")))
        choose(session, (session->chosen + 1) % count);
    if (slice_equal(key, SLICE("k")) || slice_equal(key, SLICE("\x1b[A")))
        choose(session, (session->chosen + count - 1) % count);
    for (enum watch_answer answer = 0; answer < ANSWER_COUNT; answer++)
        if (n == 1 && bytes[0] == answers[answer].key)
            answer_chosen(session, answer);
    return true;
}

static void interact(struct session *session, int signals)
{
    for (;;) {
        bool behind = watched_poll(session->watched);
        refresh_questions(session);
        if (!draw(session))
            return;
        struct pollfd ready[] = {{STDIN_FILENO, POLLIN}, {signals, POLLIN}};
        poll(ready, COUNT_OF(ready), behind ? 0 : WATCH_POLL_MS);
        if (ready[0].revents && !take_key(session))
            return;
        struct signalfd_siginfo caught;
        if (read(signals, &caught, sizeof caught) == sizeof caught) {
            if (caught.ssi_signo != SIGWINCH)
                return;
            buf_free(&session->frame);
        }
    }
}

bool watch_on_terminal(struct watched *watched, int signals, struct problem *problem)
{
    struct termios before;
    if (tcgetattr(STDIN_FILENO, &before) != 0)
        return problem_errno(problem, "cannot use the terminal");
    struct termios modes = before;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    modes.c_cc[VSUSP] = _POSIX_VDISABLE; /* The shell would get the terminal in this state. */
    if (tcsetattr(STDIN_FILENO, TCSAFLUSH, &modes) != 0)
        return problem_errno(problem, "cannot use the terminal");

    struct session session = {watched, {watched, view_wants_colour(STDOUT_FILENO)}};
    watched->see = screen_add_event;
    watched->owner = &session.screen;
    if (fd_write_all(STDOUT_FILENO, SLICE(ENTER_SCREEN)))
        interact(&session, signals);
    UNUSED bool left = fd_write_all(STDOUT_FILENO, SLICE(LEAVE_SCREEN));
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &before);
    watched->owner = NULL;
    screen_free(&session.screen);
    questions_free(&session.questions);
    buf_free(&session.chosen_key);
    buf_free(&session.frame);
    return true;
}
