/* Signals to the supervisor are for the command, and a foreground run takes part in job control. */
#include "sandbox/supervisor/state.h"

#include <sys/signalfd.h>
#include <unistd.h>

static const int passed_signals[] = {SIGHUP,  SIGINT,   SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
                                     SIGALRM, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};

static sigset_t passed_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(passed_signals); i++)
        sigaddset(&set, passed_signals[i]);
    return set;
}

void signals_block(struct plan *plan)
{
    sigset_t set = passed_set();
    sigaddset(&set, SIGCHLD);
    sigaddset(&set, SIGPIPE);
    sigprocmask(SIG_BLOCK, &set, &plan->caller_mask);
}

static void on_signal(void *owner, UNUSED short ready)
{
    struct supervisor *s = owner;
    struct signalfd_siginfo info;
    if (read(s->signals, &info, sizeof info) != sizeof info)
        return;
    int number = (int)info.ssi_signo;
    bool suspends = number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
    bool terminates = !suspends && number != SIGWINCH && number != SIGCONT;
    s->suspend_asked = suspends || (s->suspend_asked && number != SIGCONT);
    if (terminates)
        supervisor_resume(s); /* Otherwise Ctrl-C would do nothing to a paused run. */
    /* A hangup goes only to a session's leader, which the supervisor may be. */
    bool from_terminal =
        info.ssi_code == SI_KERNEL && number != SIGHUP && number != SIGALRM && number != SIGCONT;
    if (workload_signal(&s->workload, number,
                        from_terminal ? GUEST_REACH_UNLESS_IN_GROUP : GUEST_REACH_PROCESS))
        return;
    if (suspends)
        terminal_stop_with(number);
    else if (terminates)
        supervisor_end(s, CAUSE_SIGNAL, STATUS_SIGNAL_BASE + number, "");
}

void signals_start(struct supervisor *s)
{
    sigset_t set = passed_set();
    s->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    supervisor_watch(s, &s->signal_watch, s->signals, on_signal);
}

void signals_command_stopped(struct supervisor *s, int signal)
{
    if (!s->plan.inherits || !(s->plan.terminal || s->suspend_asked))
        return;
    /* Only a signal that stops is taken from the guest. */
    bool stops = signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
    audit_log_flush(s->log);
    terminal_stop_with(stops ? signal : SIGSTOP);
}
