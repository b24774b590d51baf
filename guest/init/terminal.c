#include "guest/init/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

enum { OPEN_FLAGS = O_RDWR | O_NOCTTY | O_CLOEXEC };

static int open_by_name(int master)
{
    unsigned number;
    char path[32];
    if (ioctl(master, TIOCGPTN, &number) != 0)
        return -1;
    snprintf(path, sizeof path, "/dev/pts/%u", number);
    return open(path, OPEN_FLAGS);
}

static bool open_signals(struct stream *stream, int *signals)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    *signals = ends[0];
    stream->fds[FD_SIGNALS] = ends[1];
    return fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0;
}

bool terminal_open(struct stream *stream, const struct guest_request *request, int *terminal,
                   int *signals)
{
    int master = stream->fds[FD_OUTPUT] = open("/dev/ptmx", OPEN_FLAGS | O_NONBLOCK);
    if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) != 0)
        return false;
    /* Linux has this request, and gVisor does not. */
    *terminal = ioctl(master, TIOCGPTPEER, OPEN_FLAGS);
    if (*terminal < 0 && open_signals(stream, signals))
        *terminal = open_by_name(master);
    struct termios modes;
    if (*terminal < 0 || tcgetattr(*terminal, &modes) != 0)
        return false;
    modes.c_iflag |= IUTF8;
    tcsetattr(*terminal, TCSANOW, &modes);
    struct winsize size = {(uint16_t)request->rows, (uint16_t)request->columns};
    stream->on_terminal = true;
    stream->fds[FD_INPUT] = fcntl(master, F_DUPFD_CLOEXEC, 0);
    return stream->fds[FD_INPUT] >= 0 && ioctl(master, TIOCSWINSZ, &size) == 0;
}

static bool raise_in_foreground(const struct stream *stream, uint8_t number)
{
    return stream->fds[FD_SIGNALS] >= 0 && write(stream->fds[FD_SIGNALS], &number, 1) == 1;
}

void terminal_resize(struct stream *stream, uint16_t rows, uint16_t columns)
{
    if (ioctl(stream->fds[FD_INPUT], TIOCSWINSZ, &(struct winsize){rows, columns}) == 0)
        raise_in_foreground(stream, SIGWINCH);
}

static uint8_t signal_of_key(const struct termios *modes, cc_t key)
{
    if (key == _POSIX_VDISABLE)
        return 0;
    if (key == modes->c_cc[VINTR])
        return SIGINT;
    if (key == modes->c_cc[VQUIT])
        return SIGQUIT;
    return key == modes->c_cc[VSUSP] ? SIGTSTP : 0;
}

size_t terminal_type(struct stream *stream, struct slice keys)
{
    struct termios modes;
    if (stream->fds[FD_SIGNALS] < 0 || tcgetattr(stream->fds[FD_INPUT], &modes) != 0 ||
        !(modes.c_lflag & ISIG)) {
        buf_add(&stream->pending, keys);
        return 0;
    }
    size_t raised = 0;
    for (uint8_t key; slice_take_u8(&keys, &key);) {
        uint8_t number = signal_of_key(&modes, key);
        if (number && raise_in_foreground(stream, number))
            raised++;
        else
            buf_add_byte(&stream->pending, (char)key);
    }
    return raised;
}

void terminal_serve_signals(int signals)
{
    pid_t session = getsid(0);
    setpgid(0, 0);
    for (uint8_t number; read(signals, &number, 1) == 1;) {
        pid_t job = tcgetpgrp(STDIN_FILENO);
        /* As in Linux, the leader's own group is not stopped: no shell could continue it. */
        if (job > 1 && (number != SIGTSTP || job != session))
            kill(-job, number);
    }
    _exit(0);
}
