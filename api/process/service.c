#include "api/process/service.h"

#include "api/process/state.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/net.h"
#include "base/user_directory.h"
#include "gateway/attachment.h"
#include "gateway/keeper/keeper.h"
#include "gateway/keeper/notify.h"
#include "sandbox/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The children of a service that was killed hold its lock for a moment longer. */
enum { LOCK_WAIT_MS = 2000, POLL_MS = 5, IN_PARENT = -1 };

static bool lock_directory(struct service *service, struct problem *problem)
{
    AUTO_FREE char *data = user_data_directory(problem);
    if (!data)
        return false;
    service->directory = path_join(data, "api");
    service->audit_path = path_join(service->directory, "audit.jsonl");
    AUTO_FREE char *path = path_join(service->directory, "lock");
    if (!directory_make(service->directory, 0700, problem))
        return false;
    service->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (service->lock < 0)
        return problem_errno(problem, "cannot open %s", path);
    for (int64_t until = clock_ms() + LOCK_WAIT_MS; flock(service->lock, LOCK_EX | LOCK_NB) != 0;) {
        if (clock_ms() > until)
            return problem_set(problem,
                               "another `yett api` is using %s; stop it, or give this one its own "
                               "XDG_DATA_HOME",
                               service->directory);
        poll(NULL, 0, POLL_MS);
    }
    return true;
}

/* The same after a restart, so that supervisors find it, and different for each data directory. */
static bool name_control_socket(struct service *service, struct problem *problem)
{
    const char *configured = service->policy->gateway.listen.control.path;
    if (configured) {
        service->control_path = must_have(strdup(configured));
        return true;
    }
    AUTO_FREE char *sockets = user_socket_directory(problem);
    char hash[SHA256_BYTES], name[sizeof "api-01234567.sock"];
    uint32_t tag;
    digest_sha256(slice_of(service->directory), hash);
    memcpy(&tag, hash, sizeof tag);
    snprintf(name, sizeof name, "api-%08x.sock", tag);
    service->control_path = sockets ? path_join(sockets, name) : NULL;
    return sockets != NULL;
}

static bool open_listener(struct service *service, struct problem *problem)
{
    service->listener = net_listen(&service->endpoint, SOCK_STREAM, problem);
    if (service->listener < 0)
        return problem_prefix(problem, "choose another address with --listen or `api.listen`");
    if (!address_is_loopback(&service->endpoint.address) && !service->policy->api->listen.cert)
        say("warning: the API listens beyond loopback without TLS, so its keys and tokens cross "
            "the "
            "network in the clear; give `api.listen` a `cert` and a `key`");
    return net_local_endpoint(service->listener, &service->endpoint) ||
           problem_errno(problem, "cannot read the listener's address");
}

static bool open_other_listeners(struct service *service, struct problem *problem)
{
    const struct api_spec *spec = service->policy->api;
    if (spec->admin &&
        (service->admin_listener = net_listen(spec->admin, SOCK_STREAM, problem)) < 0)
        return problem_prefix(problem, "choose another address for `api.admin`");
    if (!spec->fleet)
        return true;
    service->fleet_listener = net_listen(&spec->fleet->listen, SOCK_STREAM, problem);
    if (service->fleet_listener < 0)
        return problem_prefix(problem, "choose another address for `api.fleet.listen`");
    return (net_local_endpoint(service->fleet_listener, &service->fleet_endpoint) ||
            problem_errno(problem, "cannot read the listener's address")) &&
           transfer_check_settings(spec->fleet, problem);
}

/* Those that are for the API process alone. */
static void close_api_descriptors(struct service *service)
{
    int *descriptors[] = {&service->listener, &service->admin_listener, &service->fleet_listener,
                          &service->fleet_secrets};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        close_descriptor(descriptors[i]);
}

static bool take_signals(struct service *service, struct problem *problem)
{
    sigset_t set;
    sigemptyset(&set);
    const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &set, &service->caller_mask);
    service->signals = signalfd(-1, &set, SFD_CLOEXEC);
    return service->signals >= 0 || problem_errno(problem, "cannot catch signals");
}

/* The child dies with this process, and hears of a terminal's signals only through it. */
static pid_t fork_child(struct service *service)
{
    pid_t parent = getpid();
    fflush(NULL);
    pid_t child = fork();
    if (child < 0) {
        say("cannot start a process: %s", strerror(errno));
        service->status = SERVICE_FAILED;
    }
    if (child != 0)
        return child;
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(SERVICE_FAILED);
    close_descriptor(&service->signals);
    buf_free(&service->own_key);
    return 0;
}

static int become_keeper(struct service *service)
{
    prctl(PR_SET_NAME, "yett-keeper");
    unsetenv("NOTIFY_SOCKET");
    close_api_descriptors(service);
    struct keeper_service terms = {service->control_path, service->audit_path, service->endpoint,
                                   service->policy->api->fleet != NULL};
    return keeper_serve_api(service->source, policy_hold(service->policy), &terms);
}

static void stop(struct service *service)
{
    service->stopping = true;
    close_descriptor(&service->orders);
    if (service->keeper > 0)
        kill(service->keeper, SIGTERM);
}

static void reap(struct service *service)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        bool is_keeper = pid == service->keeper;
        if (!is_keeper && pid != service->api)
            continue;
        *(is_keeper ? &service->keeper : &service->api) = 0;
        if (WIFSIGNALED(status))
            say("the %s was killed by signal %d", is_keeper ? "gateway" : "API process",
                WTERMSIG(status));
        if (!service->status &&
            (status || !(service->stopping || (service->draining && !is_keeper))))
            service->status = WIFEXITED(status) && status ? WEXITSTATUS(status) : SERVICE_FAILED;
        if (!service->stopping)
            stop(service);
    }
}

static void on_signal(struct service *service)
{
    struct signalfd_siginfo info;
    if (read(service->signals, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo == SIGCHLD) {
        reap(service);
    } else if (info.ssi_signo == SIGTERM && service->policy->api->fleet && service->api > 0 &&
               !service->draining && !service->stopping) {
        service->draining = true;
        notify_stopping();
        UNUSED bool sent =
            message_send(service->orders, (struct message){json_pack("{ss}", "type", "drain")});
    } else if (info.ssi_signo != SIGHUP) {
        stop(service);
    } else if (service->api > 0 && !service->stopping) {
        struct problem ignored; /* The keeper reports it. */
        kill(service->keeper, SIGHUP);
        service->reload =
            policy_source_reread(service->source, &ignored) ? RELOAD_READ : RELOAD_FAILED;
        UNUSED bool sent =
            message_send(service->orders, (struct message){json_pack("{ss}", "type", "reloaded")});
    }
}

static bool gateway_answers(const struct service *service)
{
    struct problem ignored;
    struct message description;
    AUTO_CLOSE int control = keeper_connect(service->control_path, &ignored);
    if (control < 0 || !attachment_describe(control, &description, &ignored))
        return false;
    message_release(&description);
    return true;
}

static void print_variables(struct service *service)
{
    const struct api_spec *spec = service->policy->api;
    struct endpoint at = service->endpoint;
    char address[ADDRESS_TEXT_BYTES];
    if (address_is_unspecified(&at.address))
        at.address = address_from_v4(0x7f000001);
    if (spec->listen.cert && spec->domain && (strchr(spec->domain, ':') || at.port == 443)) {
        printf("export E2B_DOMAIN=%s\n", spec->domain);
    } else if (spec->listen.cert && spec->domain) {
        printf("export E2B_DOMAIN=%s:%u\n", spec->domain, at.port);
    } else {
        const char *scheme = spec->listen.cert ? "https" : "http";
        printf("export E2B_API_URL=%s://%s\n", scheme, endpoint_format(&at, address));
        printf("export E2B_SANDBOX_URL=%s://%s\n", scheme, address);
    }
    if (service->own_key.len)
        printf("export E2B_API_KEY=%s\n", buf_text(&service->own_key));
    fflush(stdout);
    buf_free(&service->own_key);
    notify_ready();
}

static int on_order(struct service *service)
{
    AUTO_BUF struct buf storage = {0};
    struct message order;
    if (!message_receive(service->orders, -1, &storage, &order)) {
        close_descriptor(&service->orders);
        return IN_PARENT;
    }
    int status = IN_PARENT;
    if (message_is(&order, "ready"))
        print_variables(service);
    else if (message_is(&order, "forget"))
        forget_image(&order);
    else if (message_is(&order, "pull"))
        pull_start(service, &order);
    else if (message_is(&order, "transfer"))
        transfer_start(service, &order);
    else if (message_is(&order, "launch"))
        status = launcher_launch(service, &order);
    message_release(&order);
    return status;
}

static int start_api_process(struct service *service)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        say("cannot make a channel to the API process: %s", strerror(errno));
        service->status = SERVICE_FAILED;
        stop(service);
        return IN_PARENT;
    }
    service->api = fork_child(service);
    service->orders = ends[service->api == 0];
    close(ends[service->api != 0]);
    if (service->api == 0)
        return api_process_run(service);
    close_api_descriptors(service);
    if (service->api < 0)
        stop(service);
    return IN_PARENT;
}

static int run(struct service *service)
{
    service->keeper = fork_child(service);
    if (service->keeper == 0)
        return become_keeper(service);
    if (service->policy->api->fleet)
        fleet_secrets_fetch(service);
    environment_reduce(service->policy->api);
    launcher_open(service);
    forget_unused_images(service);
    int child_status = IN_PARENT;
    while (child_status == IN_PARENT && (service->keeper > 0 || service->api > 0)) {
        bool starting = !service->api && !service->stopping;
        struct pollfd ready[] = {{service->signals, POLLIN}, {service->orders, POLLIN}};
        poll(ready, COUNT_OF(ready), starting ? POLL_MS : -1);
        if (ready[0].revents)
            on_signal(service);
        else if (ready[1].revents)
            child_status = on_order(service);
        else if (starting && gateway_answers(service))
            child_status = start_api_process(service);
    }
    return child_status == IN_PARENT ? service->status : child_status;
}

static void service_free(struct service *service)
{
    int *descriptors[] = {&service->lock, &service->signals, &service->orders, &service->guest};
    close_api_descriptors(service);
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        close_descriptor(descriptors[i]);
    api_keys_free(&service->keys);
    buf_free(&service->own_key);
    free(service->directory);
    free(service->control_path);
    free(service->audit_path);
    policy_release(service->policy);
}

int api_service_run(struct policy_source *source, const struct policy *policy,
                    struct endpoint listen)
{
    CLEANUP(service_free)
    struct service service = {source,
                              policy,
                              listen,
                              .own_key.sensitive = true,
                              .lock = -1,
                              .listener = -1,
                              .signals = -1,
                              .orders = -1,
                              .guest = -1,
                              .admin_listener = -1,
                              .fleet_listener = -1,
                              .fleet_secrets = -1};
    struct problem problem;
    if (lock_directory(&service, &problem) && name_control_socket(&service, &problem) &&
        api_keys_load(&service.keys, policy->api, service.directory, &service.own_key, &problem) &&
        open_listener(&service, &problem) && open_other_listeners(&service, &problem) &&
        take_signals(&service, &problem))
        return run(&service);
    say("%s", problem.text);
    return SERVICE_BAD_INPUT;
}
