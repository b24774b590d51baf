#include "image/id_map.h"

#include "base/file.h"
#include "base/remove_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* Between the ids that systemd gives to containers and those that it calls foreign. */
    UNUSED_FIRST = 0x70000000,
    UNUSED_RANGES = 4094,
    /* For root in a container that has no such range. Reserved by Debian, and never assigned. */
    SPARE_ID = 65532,
    ID_FILE_BYTES = 16 * MIB,
    NUMBER_BYTES = 12,
};

static void read_or_nothing(const char *path, struct buf *text)
{
    struct problem ignored;
    if (!file_read(path, ID_FILE_BYTES, text, &ignored))
        buf_truncate(text, 0);
}

static bool take_number(struct slice *line, char separator, uint64_t *number)
{
    *line = slice_trim(*line);
    return slice_to_u64(slice_take_item(line, separator), number) && *number <= UINT32_MAX;
}

/* Whether this process's own user namespace has all of these ids. */
static bool ids_exist(const char *map_file, uint64_t first, uint64_t count)
{
    AUTO_BUF struct buf text = {0};
    read_or_nothing(map_file, &text);
    for (struct slice rest = buf_slice(&text); rest.len;) {
        struct slice line = slice_take_item(&rest, '\n');
        uint64_t start, outside, length;
        if (take_number(&line, ' ', &start) && take_number(&line, ' ', &outside) &&
            take_number(&line, ' ', &length) && first >= start && first + count <= start + length)
            return true;
    }
    return false;
}

static bool users_and_groups_exist(uint64_t first, uint64_t count)
{
    return ids_exist("/proc/self/uid_map", first, count) &&
           ids_exist("/proc/self/gid_map", first, count);
}

struct grant {
    struct slice user;
    uint64_t first, count;
};

/* The next well-formed line of /etc/subuid or /etc/subgid. */
static bool take_grant(struct slice *rest, struct grant *grant)
{
    while (rest->len) {
        struct slice line = slice_take_item(rest, '\n');
        grant->user = slice_take_item(&line, ':');
        if (take_number(&line, ':', &grant->first) && take_number(&line, ':', &grant->count) &&
            grant->first + grant->count <= UINT32_MAX)
            return true;
    }
    return false;
}

static bool is_granted(struct slice grants, uint64_t first)
{
    for (struct grant grant; take_grant(&grants, &grant);)
        if (grant.first < first + ID_MAP_IDS && first < grant.first + grant.count)
            return true;
    return false;
}

/* For a caller who is root: the first range that nobody has been granted. */
static bool find_unused_range(struct id_map *map)
{
    AUTO_BUF struct buf grants = {0};
    AUTO_BUF struct buf group_grants = {0};
    read_or_nothing("/etc/subuid", &grants);
    read_or_nothing("/etc/subgid", &group_grants);
    for (uint32_t i = 0; i < UNUSED_RANGES; i++) {
        uint32_t first = UNUSED_FIRST + i * ID_MAP_IDS;
        if (is_granted(buf_slice(&grants), first) || is_granted(buf_slice(&group_grants), first))
            continue;
        struct id_range range = {first, first + 1, ID_MAP_IDS};
        *map = (struct id_map){ID_MAP_UNUSED, range, range};
        return users_and_groups_exist(first, ID_MAP_IDS);
    }
    return false;
}

/* Extends the range with the caller's longest grant. */
static bool find_grant(const char *path, const char *user, struct id_range *range)
{
    char number[NUMBER_BYTES];
    snprintf(number, sizeof number, "%u", geteuid());
    AUTO_BUF struct buf text = {0};
    read_or_nothing(path, &text);
    struct slice rest = buf_slice(&text);
    for (struct grant grant; take_grant(&rest, &grant);) {
        uint32_t count = (uint32_t)LESSER(grant.count + 1, ID_MAP_IDS);
        bool mine =
            slice_equal(grant.user, slice_of(user)) || slice_equal(grant.user, slice_of(number));
        if (mine && grant.first > 0 && count > range->count)
            *range = (struct id_range){range->root, (uint32_t)grant.first, count};
    }
    return range->count > 1;
}

/* Not from PATH, which may name a directory that a sandbox can write. For free(), or NULL. */
static char *find_helper(const char *name)
{
    static const char *const places[] = {"/usr/bin", "/bin", "/usr/local/bin", "/run/wrappers/bin"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char *path = path_join(places[i], name);
        if (access(path, X_OK) == 0)
            return path;
        free(path);
    }
    return NULL;
}

static struct id_map single_map(uint32_t user, uint32_t group)
{
    return (struct id_map){ID_MAP_SINGLE, {user, 0, 1}, {group, 0, 1}};
}

static bool find_subordinate(struct id_map *map, struct problem *why_not)
{
    const struct passwd *entry = getpwuid(geteuid());
    if (!entry)
        return problem_set(why_not,
                           "user %u is not in /etc/passwd, so it can have no subordinate "
                           "ids: add it there",
                           geteuid());
    *map = single_map(geteuid(), getegid());
    map->kind = ID_MAP_SUBORDINATE;
    if (!find_grant("/etc/subuid", entry->pw_name, &map->users) ||
        !find_grant("/etc/subgid", entry->pw_name, &map->groups))
        return problem_set(why_not,
                           "%s has no subordinate ids: run `sudo usermod --add-subuids "
                           "100000-165535 --add-subgids 100000-165535 %s`, with a range that "
                           "/etc/subuid gives to nobody else",
                           entry->pw_name, entry->pw_name);
    AUTO_FREE char *for_users = find_helper("newuidmap");
    AUTO_FREE char *for_groups = find_helper("newgidmap");
    if (!for_users || !for_groups)
        return problem_set(why_not, "newuidmap is missing: install uidmap (on Fedora, "
                                    "shadow-utils)");
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
        return problem_set(why_not, "newuidmap cannot work with no_new_privs set: in a systemd "
                                    "unit, set NoNewPrivileges=no");
    if (!ids_exist("/proc/self/uid_map", map->users.first, map->users.count - 1) ||
        !ids_exist("/proc/self/gid_map", map->groups.first, map->groups.count - 1))
        return problem_set(why_not, "the range in /etc/subuid does not exist in this container: "
                                    "choose one within /proc/self/uid_map");
    return true;
}

bool id_map_choose(struct id_map *map, struct problem *problem)
{
    struct problem ignored;
    if (geteuid() != 0) {
        if (!find_subordinate(map, &ignored))
            *map = single_map(geteuid(), getegid());
        return true;
    }
    if (find_unused_range(map))
        return true;
    if (users_and_groups_exist(SPARE_ID, 1)) {
        *map = single_map(SPARE_ID, SPARE_ID);
        return true;
    }
    /* As under `unshare -r`. The system's files show whether this root is the host's. */
    struct stat etc;
    *map = single_map(0, getegid());
    return (stat("/etc", &etc) == 0 && etc.st_uid != 0) ||
           problem_set(problem, "this user namespace has no id but the host's root, which an "
                                "image's root must not be: run yett outside it");
}

void id_map_explain_single(struct problem *problem)
{
    struct id_map map;
    if (geteuid() == 0 || find_subordinate(&map, problem))
        problem_set(problem, "this user namespace has no range of ids to spare: run yett outside "
                             "it, or as a user with subordinate ids");
}

void id_map_text(const struct id_map *map, char out[ID_MAP_TEXT_BYTES])
{
    snprintf(out, ID_MAP_TEXT_BYTES, "%u,%u,%u:%u,%u,%u", map->users.root, map->users.first,
             map->users.count, map->groups.root, map->groups.first, map->groups.count);
}

static bool write_proc(pid_t child, const char *name, struct slice text)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", child, name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && fd_write_all(fd, text);
}

static bool write_map(pid_t child, const char *name, const struct id_range *range)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "0 %u 1\n", range->root);
    if (range->count > 1)
        buf_printf(&text, "1 %u %u\n", range->first, range->count - 1);
    return write_proc(child, name, buf_slice(&text));
}

static pid_t start_helper(const char *name, pid_t child, const struct id_range *range)
{
    const uint32_t numbers[] = {(uint32_t)child, 0, range->root, 1, 1, range->first,
                                range->count - 1};
    char texts[COUNT_OF(numbers)][NUMBER_BYTES];
    AUTO_FREE char *path = find_helper(name);
    char *arguments[COUNT_OF(numbers) + 2] = {path};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        snprintf(texts[i], NUMBER_BYTES, "%u", numbers[i]);
        arguments[i + 1] = texts[i];
    }
    pid_t pid;
    char *no_variables[] = {NULL};
    return path && posix_spawn(&pid, path, NULL, NULL, arguments, no_variables) == 0 ? pid : -1;
}

static bool succeeded(pid_t pid)
{
    int status;
    return pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid && status == 0;
}

bool id_map_apply(const struct id_map *map, pid_t child, struct problem *problem)
{
    if (map->kind == ID_MAP_SUBORDINATE) {
        pid_t for_users = start_helper("newuidmap", child, &map->users);
        bool groups_mapped = succeeded(start_helper("newgidmap", child, &map->groups));
        return (succeeded(for_users) && groups_mapped) ||
               problem_set(problem, "newuidmap or newgidmap failed: check /etc/subuid and "
                                    "/etc/subgid, and that both programs are setuid root");
    }
    bool own_id = map->users.root == geteuid();
    return ((!own_id || write_proc(child, "setgroups", SLICE("deny"))) &&
            write_map(child, "uid_map", &map->users) &&
            write_map(child, "gid_map", &map->groups)) ||
           problem_errno(problem, "cannot give a user namespace its ids (see `yett doctor`)");
}

/* Sends an empty text for success, twice: once it has its namespace, and when the job is done. */
static bool run_in_child(int parent, id_map_job *job, void *argument, struct problem *problem)
{
    char mapped;
    if (unshare(CLONE_NEWUSER) != 0)
        return problem_errno(problem, "cannot make a user namespace (see `yett doctor`)");
    if (send(parent, "", 1, MSG_NOSIGNAL) != 1 || recv(parent, &mapped, 1, 0) != 1)
        _exit(1);
    if ((setgroups(0, NULL) != 0 && errno != EPERM) || setresgid(0, 0, 0) != 0 ||
        setresuid(0, 0, 0) != 0)
        return problem_errno(problem, "cannot become root of a user namespace (see `yett doctor`)");
    /* A change of ids clears this, so it comes after; the parent may have gone before it. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (recv(parent, &mapped, 1, MSG_DONTWAIT) == 0)
        _exit(1);
    return job(argument, problem);
}

static bool receive_success(int child, struct problem *problem)
{
    ssize_t len = TEMP_FAILURE_RETRY(recv(child, problem->text, sizeof problem->text - 1, 0));
    if (len <= 0)
        return problem_set(problem, "the process that works on the image's files was killed");
    problem->text[len] = '\0';
    return !problem->text[0];
}

bool id_map_run(const struct id_map *map, id_map_job *job, void *argument, struct problem *problem)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return problem_errno(problem, "cannot make a socket pair");
    pid_t pid = fork();
    if (pid == 0) {
        close(pair[0]);
        problem_set(problem, "the work on the image's files failed");
        const char *text = run_in_child(pair[1], job, argument, problem) ? "" : problem->text;
        _exit(send(pair[1], text, strlen(text) + 1, MSG_NOSIGNAL) < 0);
    }
    close(pair[1]);
    bool done = (pid > 0 || problem_errno(problem, "cannot start a process")) &&
                receive_success(pair[0], problem) && id_map_apply(map, pid, problem) &&
                send(pair[0], "", 1, MSG_NOSIGNAL) == 1 && receive_success(pair[0], problem);
    close(pair[0]);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return done;
}

struct removal {
    int directory;
    const char *name;
};

static bool remove_job(void *argument, struct problem *problem)
{
    const struct removal *removal = argument;
    return remove_tree(removal->directory, removal->name) ||
           problem_errno(problem, "cannot remove %s", removal->name);
}

bool id_map_remove_tree(const struct id_map *map, int directory, const char *name,
                        struct problem *problem)
{
    struct removal removal = {directory, name};
    return remove_job(&removal, problem) ||
           (map->kind == ID_MAP_SUBORDINATE && id_map_run(map, remove_job, &removal, problem));
}
