#include "sandbox/gvisor.h"

#include "base/file.h"
#include "sandbox/confine/confine.h"
#include "sandbox/coverage.h"
#include "sandbox/environment.h"
#include "sandbox/fs/root.h"
#include "sandbox/link.h"
#include "sandbox/streams.h"
#include "sandbox/sysfile.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* runsc must be root of its user namespace, so the sandbox's files are root's in gVisor's eyes.
 * A user namespace in gVisor's kernel turns that root back into the sandbox's user. */
#define UNSHARE "/usr/bin/unshare"
#define PID_FILE GVISOR_DIRECTORY "/pid"
#define PRELOAD SANDBOX_OWN_DIRECTORY "/no-automount.so"

const char *gvisor_find(void)
{
    static const char *const places[] = {"/usr/local/bin/runsc", "/usr/bin/runsc"};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (access(places[i], X_OK) == 0)
            return places[i];
    return NULL;
}

bool gvisor_check(const struct sandbox_spec *spec, struct problem *problem)
{
    if (!gvisor_find() || access(UNSHARE, X_OK) != 0)
        return problem_set(problem, "--runtime gvisor needs runsc, in /usr/bin or /usr/local/bin, "
                                    "and " UNSHARE " (apt install runsc util-linux)");
    return !spec->trace || problem_set(problem, "--trace cannot see into gVisor; drop one of them");
}

bool gvisor_populate(struct problem *problem)
{
    static const struct {
        const char *name, *bytes;
        size_t len;
    } libraries[] = {
#include "sandbox_data.inc"
    };
    _Static_assert(COUNT_OF(libraries) == 1, "only preload/no_automount.c");
    return file_write(PRELOAD, (struct slice){libraries[0].bytes, libraries[0].len}, 0644,
                      FILE_KEEP_EXISTING, problem);
}

/* JSON cannot carry other bytes, and a command must not run with arguments that were mended. */
static json_t *exact_text(struct slice text, bool *exact)
{
    json_t *json = json_stringn(text.len ? text.at : "", text.len);
    *exact = *exact && json;
    return json;
}

static json_t *describe_process(const struct plan *plan, struct slice records, bool *exact)
{
    json_t *arguments =
        json_pack("[ssss]", UNSHARE, "--map-user=" SANDBOX_USER, "--map-group=" SANDBOX_USER, "--");
    for (char **word = plan->command; *word; word++)
        json_array_append_new(arguments, exact_text(slice_of(*word), exact));
    /* gVisor then makes one file of all three streams. */
    bool on_terminal = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO);
    json_t *variables = json_pack("[s]", "LD_PRELOAD=" PRELOAD);
    uint8_t kind;
    struct slice name, value;
    while (environment_take(&records, &kind, &name, &value)) {
        AUTO_BUF struct buf entry = {.sensitive = true};
        buf_printf(&entry, "%s=%.*s", name.at, SLICE_ARG(value));
        if (kind == 'e') /* runsc keeps the last of each name. */
            json_array_append_new(variables, exact_text(buf_slice(&entry), exact));
    }
    return json_pack("{so so so s{si si} s{} sb sb}", "args", arguments, "env", variables, "cwd",
                     exact_text(slice_of(plan->workspace), exact), "user", "uid", 0, "gid", 0,
                     "capabilities", "noNewPrivileges", true, "terminal", on_terminal);
}

static void add_mount(json_t *mounts, const struct plan *plan, const char *source, const char *path,
                      bool writable)
{
    json_t *options = json_pack("[sss]", "rbind", "rslave", writable ? "rw" : "ro");
    if (writable && plan->strict)
        json_array_append_new(options, json_string("noexec"));
    json_array_append_new(mounts, json_pack("{ss ss ss so}", "type", "bind", "source", source,
                                            "destination", path, "options", options));
}

static json_t *describe_mounts(const struct plan *plan)
{
    json_t *mounts = json_array();
    /* Named one by one, or gVisor would put memory of its own at /tmp and /dev/shm. */
    for (const char *const *path = plan_scratch_paths; *path; path++)
        add_mount(mounts, plan, *path, *path, true);
    for (size_t i = 0; i < plan->share_count; i++)
        add_mount(mounts, plan, plan->shares[i].target, plan->shares[i].target,
                  plan->shares[i].kind != SHARE_READ_ONLY);
    add_mount(mounts, plan, ROOT_EMPTY_DIRECTORY, GVISOR_DIRECTORY, false);
    return mounts;
}

static bool write_bundle(const struct plan *plan, struct slice records, struct problem *problem)
{
    bool exact = true;
    json_t *config =
        json_pack("{ss ss s{ss sb} so so}", "ociVersion", "1.0.2", "hostname", SANDBOX_USER, "root",
                  "path", "/", "readonly", false, "process",
                  describe_process(plan, records, &exact), "mounts", describe_mounts(plan));
    bool written =
        config && exact && json_dump_file(config, GVISOR_DIRECTORY "/config.json", 0) == 0;
    json_decref(config);
    if (!exact)
        return problem_set(problem, "gVisor takes only UTF-8 in arguments, variables and paths");
    return written || problem_errno(problem, "cannot write gVisor's configuration");
}

/* Root of a nested user namespace has no say over the network, and cannot undo a mount. */
static bool become_nested_root(struct problem *problem)
{
    prctl(PR_SET_DUMPABLE, 1);
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 ||
        !sysfile_write(AT_FDCWD, "/proc/self/setgroups", "deny") ||
        !sysfile_write(AT_FDCWD, "/proc/self/uid_map", "0 %d 1", SANDBOX_UID) ||
        !sysfile_write(AT_FDCWD, "/proc/self/gid_map", "0 %d 1", SANDBOX_GID) ||
        mount("tmpfs", GVISOR_DIRECTORY, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
              "size=16m,mode=0700") != 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return problem_errno(problem, "cannot make a namespace for gVisor");
    return true;
}

static _Noreturn void exec_runsc(const struct plan *plan, int link)
{
    const char *const argv[] = {
        gvisor_find(),
        "--root=" GVISOR_DIRECTORY "/state",
        "--network=host",
        "--overlay2=none",
        "--ignore-cgroups",
        "run",
        "--bundle=" GVISOR_DIRECTORY,
        "--pid-file=" PID_FILE,
        SANDBOX_USER,
        NULL,
    };
    struct problem problem;
    setsid();
    sigprocmask(SIG_SETMASK, &plan->caller_mask, NULL);
    if (argv[0])
        execv(argv[0], (char **)argv);
    problem_errno(&problem, "cannot run runsc");
    link_fail(link, STATUS_OWN_FAILURE, &problem);
}

/* gVisor's kernel hands the signals that it gets to the command. */
static int wait_passing_signals(pid_t runsc, const sigset_t *signals)
{
    int status;
    while (waitpid(runsc, &status, WNOHANG) != runsc) {
        int number = sigwaitinfo(signals, NULL);
        pid_t kernel = (pid_t)sysfile_number(AT_FDCWD, PID_FILE);
        bool is_job_control =
            number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || number == SIGCONT;
        if (number <= 0 || number == SIGCHLD || is_job_control)
            continue;
        if (kernel)
            kill(kernel, number);
        else if (number != SIGWINCH)
            _exit(STATUS_SIGNAL_BASE + number);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNAL_BASE + WTERMSIG(status);
}

void gvisor_run(const struct plan *plan, struct slice records, int link)
{
    struct problem problem;
    struct streams streams = {0};
    if (!streams_pipe_files(&streams, &problem) || !become_nested_root(&problem) ||
        !write_bundle(plan, records, &problem) || !confine_runtime(&problem))
        link_fail(link, STATUS_OWN_FAILURE, &problem);
    link_send(link, json_pack("{ss}", "type", "confined"), NULL, 0);

    sigset_t signals;
    sigprocmask(SIG_BLOCK, NULL, &signals);
    pid_t runsc = fork();
    if (runsc == 0)
        exec_runsc(plan, link);
    if (runsc < 0) {
        problem_errno(&problem, "cannot start runsc");
        link_fail(link, STATUS_OWN_FAILURE, &problem);
    }
    int status = wait_passing_signals(runsc, &signals);
    if (!streams_finish(&streams)) {
        problem_set(&problem, "cannot write all of the command's output to its file");
        link_fail(link, STATUS_OWN_FAILURE, &problem);
    }
    if (status != 0 && access(PID_FILE, F_OK) != 0) {
        problem_set(&problem, "gVisor could not start; runsc's own words are above");
        link_fail(link, STATUS_OWN_FAILURE, &problem);
    }
    coverage_save();
    _exit(status);
}
