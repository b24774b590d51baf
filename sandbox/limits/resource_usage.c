#include "sandbox/limits/resource_usage.h"

#include "sandbox/net/rules.h"
#include "sandbox/sysfile.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    FIELD_STATE = 3,
    FIELD_USER_TIME = 14,
    FIELD_CHILDREN_USER_TIME = 16,
    FIELD_CHILDREN_SYSTEM_TIME = 17,
    FIELD_THREADS = 20,
    FIELD_RESIDENT = 24
};

static void add_process(int proc, const char *pid, struct resource_usage *usage)
{
    char path[PATH_MAX], room[SYSFILE_BYTES];
    snprintf(path, sizeof path, "%s/stat", pid);
    sysfile_read(proc, path, room);
    /* The process chooses its name, which may hold anything, but nothing after it has a ')'. */
    struct slice rest = slice_after(slice_of(strrchr(room, ')')), 1);
    uint64_t fields[FIELD_RESIDENT + 1] = {0};
    for (size_t i = FIELD_STATE; i <= FIELD_RESIDENT; i++)
        if (!slice_to_u64(sysfile_take_word(&rest), &fields[i]))
            fields[i] = 0;

    bool is_init = strcmp(pid, "1") == 0;
    for (size_t i = is_init ? FIELD_CHILDREN_USER_TIME : FIELD_USER_TIME;
         i <= FIELD_CHILDREN_SYSTEM_TIME; i++)
        usage->cpu_ms += fields[i] * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
    usage->pids += is_init ? 0 : fields[FIELD_THREADS];
    usage->memory_bytes += fields[FIELD_RESIDENT] * (uint64_t)sysconf(_SC_PAGESIZE);
    snprintf(path, sizeof path, "%s/io", pid);
    struct slice io = sysfile_read(proc, path, room);
    usage->io_read_bytes += sysfile_value(io, "read_bytes:");
    usage->io_write_bytes += sysfile_value(io, "write_bytes:");
}

void usage_read_processes(int proc, struct resource_usage *usage)
{
    int fd = openat(proc, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return;
    DIR *processes = must_have(fdopendir(fd));
    for (struct dirent *entry; (entry = readdir(processes));)
        if (ascii_digit(entry->d_name[0]))
            add_process(proc, entry->d_name, usage);
    closedir(processes);
}

void usage_record(const struct resource_usage *usage, int netfilter, struct audit_log *log,
                  const char *sandbox)
{
    uint64_t up, down;
    rules_read_traffic(netfilter, &up, &down);
    audit_begin(log, "resource", sandbox);
    audit_number(log, "cpu_ms", (int64_t)usage->cpu_ms);
    audit_number(log, "memory_bytes", (int64_t)usage->memory_bytes);
    audit_number(log, "pids", (int64_t)usage->pids);
    audit_number(log, "io_read_bytes", (int64_t)usage->io_read_bytes);
    audit_number(log, "io_write_bytes", (int64_t)usage->io_write_bytes);
    audit_number(log, "net_up_bytes", (int64_t)up);
    audit_number(log, "net_down_bytes", (int64_t)down);
    audit_end(log);
}
