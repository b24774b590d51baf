/* Each option of confine_sandbox, with the programs that it is for. The test runs as root of a user
 * namespace that has one id. Each script runs as PID 1 of new PID and mount namespaces. */
#include "unit.h"

#include "base/file.h"
#include "sandbox/confine/confine.h"
#include "sandbox/sysfile.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CONFINE_FAILED = 99, OUTPUT_BYTES = 64 * KIB };

static char folder[] = "/tmp/yett-confine-XXXXXX";
static struct buf output;

static bool become_user(void)
{
    return unshare(CLONE_NEWUSER) == 0 &&
           sysfile_write(AT_FDCWD, "/proc/self/uid_map", "1000 0 1") &&
           sysfile_write(AT_FDCWD, "/proc/self/gid_map", "1000 0 1");
}

/* With no one to answer, a refused call fails with ENOSYS. */
static _Noreturn void run_confined(struct confine_options options, const char *script, int out)
{
    struct problem problem;
    int listener;
    options.writable = (const char *const[]){folder, NULL};
    dup2(out, STDOUT_FILENO);
    dup2(out, STDERR_FILENO);
    if (mount("proc", "/proc", "proc", 0, NULL) == 0 && (options.root || become_user()) &&
        chdir(folder) == 0 && confine_sandbox(&options, &listener, &problem))
        execl("/bin/sh", "sh", "-c", script, NULL);
    _exit(CONFINE_FAILED);
}

static int status_of(struct confine_options options, const char *script)
{
    int ends[2], status;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    pid_t child =
        (pid_t)syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0)
        run_confined(options, script, ends[1]);
    close(ends[1]);
    buf_free(&output);
    assert_true(fd_read_all(ends[0], OUTPUT_BYTES, &output));
    close(ends[0]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void assert_works(struct confine_options options, const char *script)
{
    if (status_of(options, script) != 0)
        fail_msg("%s: %s", script, buf_text(&output));
}

static void assert_refused(struct confine_options options, const char *script)
{
    assert_int_not_equal(status_of(options, script), CONFINE_FAILED);
    if (!strstr(buf_text(&output), "not implemented"))
        fail_msg("%s was not refused: %s", script, buf_text(&output));
}

static void assert_needs(struct confine_options options, const char *script)
{
    assert_refused((struct confine_options){0}, script);
    assert_works(options, script);
}

static void pid_1_keeps_its_limits_and_scheduling(UNUSED void **state)
{
    static const char *const changes[] = {"prlimit --nofile=64 -p", "renice -n 19 -p",
                                          "ionice -c 3 -p", "chrt --idle -p 0",
                                          "taskset -p ffffffff"};
    const struct confine_options widest = {.ptrace = true, .nested = true, .root = true};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        AUTO_BUF struct buf first = {0}, other = {0};
        buf_printf(&first, "%s 1; exit", changes[i]);
        buf_printf(&other, "sleep 60 & %s $!", changes[i]);
        assert_refused(widest, buf_text(&first));
        assert_works((struct confine_options){0}, buf_text(&other));
    }
    assert_works((struct confine_options){0}, "prlimit -p 1; exit");
}

static void ptrace_lets_strace_work(UNUSED void **state)
{
    assert_needs((struct confine_options){.ptrace = true}, "strace -o /dev/null true");
}

static void nested_lets_namespaces_and_mounts_work(UNUSED void **state)
{
    const struct confine_options nested = {.nested = true};
    assert_needs(nested,
                 "bwrap --unshare-user --unshare-net --ro-bind / / --tmpfs /tmp touch /tmp/new");
    assert_refused(nested, "unshare --user --cgroup true");
    const char *const programs[] = {"/usr", NULL};
    assert_int_equal(
        status_of((struct confine_options){.nested = true, .executable = programs}, ""),
        CONFINE_FAILED);
}

/* openat2 hides its mode from the filter. */
static void nested_makes_no_setuid_file_that_has_content(UNUSED void **state)
{
    assert_works((struct confine_options){.nested = true},
                 "set -e; for grow in 'echo x >>file' 'truncate -s 9 file' 'fallocate -l 9 file' "
                 "'cp /bin/true file'; do rm -f file; /usr/bin/python3 -IS -c '"
                 "import ctypes, os; how = (ctypes.c_uint64 * 3)(os.O_CREAT, 0o6755, 0); "
                 "ctypes.CDLL(None).syscall(437, -100, b\"file\", how, ctypes.c_size_t(24))'; "
                 "test -u file; eval $grow; test ! -u file; test ! -g file; done");
}

static void root_keeps_power_over_files_but_not_the_network(UNUSED void **state)
{
    const struct confine_options root = {.root = true};
    assert_works(root, "grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status");
    assert_string_equal(buf_text(&output), "CapEff:\t00000000000405fb\nCapBnd:\t00000000000405fb\n"
                                           "NoNewPrivs:\t0\nSeccomp:\t2\n");
    assert_works(root, "/usr/sbin/chroot / true");
    assert_int_not_equal(status_of(root, "PATH=$PATH:/usr/sbin; ip link set lo mtu 2000"), 0);
    assert_non_null(strstr(buf_text(&output), "not permitted"));
    assert_refused(root, "touch file; chmod u+s file");
}

static void setid_modes_can_be_permitted(UNUSED void **state)
{
    assert_needs((struct confine_options){.setid_modes = true},
                 "touch file; chmod u+s file && test -u file");
}

static void chown_can_pretend(UNUSED void **state)
{
    const char *script = "touch file; chown 5:5 file";
    assert_int_equal(status_of((struct confine_options){.root = true}, script), 1);
    assert_works((struct confine_options){.root = true, .fake_chown = true}, script);
}

static int make_folder(UNUSED void **state)
{
    return !mkdtemp(folder);
}

static int remove_folder(UNUSED void **state)
{
    AUTO_FREE char *file = path_join(folder, "file");
    unlink(file);
    buf_free(&output);
    return rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pid_1_keeps_its_limits_and_scheduling),
        cmocka_unit_test(ptrace_lets_strace_work),
        cmocka_unit_test(nested_lets_namespaces_and_mounts_work),
        cmocka_unit_test(nested_makes_no_setuid_file_that_has_content),
        cmocka_unit_test(root_keeps_power_over_files_but_not_the_network),
        cmocka_unit_test(setid_modes_can_be_permitted),
        cmocka_unit_test(chown_can_pretend),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
