#include "guest/init/signals.h"

#include <dirent.h>
#include <unistd.h>

/* A group whose leader is outside the sandbox has the number 0 in here. */
static bool in_own_group(pid_t pid)
{
    return getpgid(pid) == getpgrp();
}

/* kill(0) would reach the group's members outside the sandbox too. */
static void signal_own_group(int number)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (struct dirent *entry; (entry = readdir(processes));) {
        uint64_t pid;
        if (slice_to_u64(slice_of(entry->d_name), &pid) && pid > 1 && in_own_group((pid_t)pid))
            kill((pid_t)pid, number);
    }
    closedir(processes);
}

void signal_command(pid_t command, int number, enum guest_reach reach)
{
    if (reach == GUEST_REACH_GROUP) {
        signal_own_group(number);
    } else if (command && (reach == GUEST_REACH_PROCESS || !in_own_group(command))) {
        /* A command that leads a group is a job, and a job is signalled whole. */
        if (kill(-command, number) != 0)
            kill(command, number);
    }
}
