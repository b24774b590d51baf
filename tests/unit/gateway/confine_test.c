/* Each probe runs in a child twice: unconfined, where it must succeed, and then confined. */
#include "unit.h"

#include "base/file.h"
#include "gateway/confine.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum confinement { UNCONFINED, WITH_LANDLOCK, SECCOMP_ALONE };
enum { PROBE_WORKED = 0, PROBE_REFUSED = 70, PROBE_BROKEN = 71 };

static char folder[] = "/tmp/yett-confine-XXXXXX";
static char *key_path, *new_path;

static int outcome(bool (*probe)(void), enum confinement confinement)
{
    pid_t child = fork();
    if (child == 0) {
        struct problem problem;
        if (confinement != UNCONFINED && !confine_worker(confinement == WITH_LANDLOCK, &problem))
            _exit(PROBE_BROKEN);
        _exit(probe() ? PROBE_WORKED : PROBE_REFUSED);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static bool read_key(void)
{
    return open(key_path, O_RDONLY) >= 0;
}

static bool write_key(void)
{
    return open(key_path, O_WRONLY) >= 0;
}

static bool list_folder(void)
{
    return open(folder, O_RDONLY | O_DIRECTORY) >= 0;
}

static bool create_file(void)
{
    return open(new_path, O_RDONLY | O_CREAT, 0600) >= 0;
}

static bool change_mode(void)
{
    return chmod(key_path, 0600) == 0;
}

static bool run_program(void)
{
    return execl("/bin/true", "true", NULL) == 0;
}

static bool make_unix_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM, 0) >= 0;
}

static pid_t test_process;

static bool check_for_process(void)
{
    return kill(test_process, 0) == 0;
}

static bool make_process(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    return child > 0;
}

static bool become_dumpable(void)
{
    return prctl(PR_SET_DUMPABLE, 1) == 0;
}

static bool read_roots(void)
{
    return open("/etc/ssl/certs/ca-certificates.crt", O_RDONLY) >= 0;
}

static void *return_at_once(void *result)
{
    return result;
}

static bool serve_traffic(void)
{
    pthread_t thread;
    return socket(AF_INET, SOCK_STREAM, 0) >= 0 &&
           pthread_create(&thread, NULL, return_at_once, NULL) == 0 &&
           pthread_join(thread, NULL) == 0;
}

static void assert_taken_away(bool (*probe)(void))
{
    assert_int_equal(outcome(probe, UNCONFINED), PROBE_WORKED);
    if (confine_has_landlock())
        assert_int_equal(outcome(probe, WITH_LANDLOCK), PROBE_REFUSED);
#ifndef YETT_COVERAGE /* That build leaves opening to Landlock. */
    assert_int_equal(outcome(probe, SECCOMP_ALONE), PROBE_REFUSED);
#endif
}

static void test_files_are_out_of_reach(UNUSED void **state)
{
    assert_taken_away(read_key);
    assert_taken_away(write_key);
    assert_taken_away(list_folder);
    assert_taken_away(create_file);
    assert_taken_away(change_mode);
}

static void test_programs_services_and_other_processes_are_out_of_reach(UNUSED void **state)
{
    assert_taken_away(run_program);
    assert_taken_away(make_unix_socket);
    assert_taken_away(check_for_process);
}

static void test_it_cannot_fork_or_turn_core_dumps_on(UNUSED void **state)
{
#ifdef YETT_SANITIZED
    skip(); /* The leak check needs both. */
#endif
    assert_taken_away(make_process);
    assert_taken_away(become_dumpable);
}

static void test_threads_sockets_and_the_roots_remain(UNUSED void **state)
{
    assert_int_equal(outcome(serve_traffic, SECCOMP_ALONE), PROBE_WORKED);
    if (!confine_has_landlock() || outcome(read_roots, UNCONFINED) != PROBE_WORKED)
        skip();
    assert_int_equal(outcome(read_roots, WITH_LANDLOCK), PROBE_WORKED);
}

static int make_files(UNUSED void **state)
{
    struct problem problem;
    test_process = getpid();
    key_path = path_join(must_have(mkdtemp(folder)), "key");
    new_path = path_join(folder, "new");
    return !file_write(key_path, SLICE("key"), 0600, FILE_REPLACE, &problem);
}

static int remove_files(UNUSED void **state)
{
    unlink(key_path);
    unlink(new_path);
    free(key_path);
    free(new_path);
    return rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_files_are_out_of_reach),
        cmocka_unit_test(test_programs_services_and_other_processes_are_out_of_reach),
        cmocka_unit_test(test_it_cannot_fork_or_turn_core_dumps_on),
        cmocka_unit_test(test_threads_sockets_and_the_roots_remain),
    };
    return cmocka_run_group_tests(tests, make_files, remove_files);
}
