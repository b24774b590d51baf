/* The multiplexer, the relay and the bridge, on the real guest. */
#include "support.h"

#include "base/file.h"
#include "guest/host/bridge.h"
#include "guest/host/mux.h"
#include "guest/host/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pty.h>
#include <sys/socket.h>
#include <unistd.h>

static int raw_client(struct guest_mux *mux)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    assert_true(guest_mux_add(mux, ends[0]));
    return ends[1];
}

static struct guest *new_client(struct fixture *fixture, struct guest_mux *mux)
{
    int fd = raw_client(mux);
    return guest_open(fixture->loop, fd, fd, 0, NULL, NULL);
}

static void count_spawns(void *count, const struct guest_request *request)
{
    *(int *)count += request->operation == GUEST_SPAWN;
}

static void test_clients_share_the_guest_but_cannot_run_it(void **state)
{
    struct fixture *fixture = *state;
    int spawns = 0;
    struct guest_mux *mux = guest_mux_new(fixture->guest, count_spawns, &spawns);
    struct guest *first = new_client(fixture, mux), *second = new_client(fixture, mux);
    AUTO_CALL struct call one = {0};
    AUTO_CALL struct call two = {0};
    call_start_on(&one, first,
                  (struct guest_request){SHELL("trap 'touch hup' HUP; sleep 100 & echo on; wait")});
    call_start_on(&two, second, (struct guest_request){SHELL("wc -c")});
    for (int i = 0; i < 100000; i++)
        call_send(&two, SLICE("0123456789"));
    guest_write_eof(two.stream);
    call_wait(&two);
    assert_slice(buf_slice(&two.output), "1000000\n");

    const struct guest_request refused[] = {
        {GUEST_SETUP}, {GUEST_SHUTDOWN}, {SHELL("true"), .stdio = GUEST_INHERIT}};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        call_start_on(&two, second, refused[i]);
        call_wait(&two);
        assert_int_equal(two.result.error, EPERM);
    }
    assert_int_equal(spawns, 2);

    RUN_UNTIL(fixture->loop, call_has(&one, "on"));
    guest_close(first);
    one.stream = NULL;
    RUN_UNTIL(fixture->loop, access("hup", F_OK) == 0);
    guest_close(second);
    guest_mux_free(mux);
}

static void test_a_stalled_or_broken_client_harms_no_other(void **state)
{
    struct fixture *fixture = *state;
    struct guest_mux *mux = guest_mux_new(fixture->guest, NULL, NULL);
    AUTO_CLOSE int stalled = raw_client(mux);
    AUTO_CLOSE int broken = raw_client(mux);
    AUTO_BUF struct buf frames = {0};
    for (uint32_t id = 1; id <= 8; id++)
        assert_true(guest_request_add(&frames, id, &(struct guest_request){SHELL("exec yes")}));
    assert_true(fd_write_all(stalled, buf_slice(&frames)));
    guest_number_add(&frames, 8, GUEST_CREDIT, 1); /* For nothing that it was sent. */
    assert_true(fd_write_all(broken, buf_slice(&frames)));
    RUN_UNTIL(fixture->loop, recv(broken, &(char){0}, 1, MSG_DONTWAIT) == 0);
    RUN_UNTIL(fixture->loop, guest_mux_has_output(mux));

    struct guest *client = new_client(fixture, mux);
    AUTO_CALL struct call call = {0};
    call_start_on(&call, client, (struct guest_request){SHELL("head -c 1000000 /dev/zero")});
    call_wait(&call);
    assert_int_equal(call.output.len, 1000000);
    guest_close(client);
    guest_mux_free(mux);
}

struct relayed {
    struct guest_relay *relay; /* NULL once it has ended. */
    int status;
};

static void on_relay_end(void *owner, const struct guest_result *result)
{
    struct relayed *relayed = owner;
    guest_relay_free(relayed->relay);
    *relayed = (struct relayed){NULL, guest_exit_status(result)};
}

static void relay(struct relayed *relayed, struct fixture *fixture, struct guest_request request,
                  int input, int output)
{
    static const struct guest_relay_events events = {.on_end = on_relay_end};
    struct problem problem;
    relayed->relay = guest_relay_start(fixture->guest, request, (int[]){input, output, output},
                                       &events, relayed, &problem);
    assert_non_null(relayed->relay);
}

static void test_files_are_relayed_from_where_they_stand(void **state)
{
    struct fixture *fixture = *state;
    shell(fixture, "seq 100000 >in; echo 1 >out; (cat in; echo a; echo b) >expected");
    AUTO_CLOSE int input = open("in", O_RDONLY);
    AUTO_CLOSE int output = open("out", O_WRONLY);
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY);
    AUTO_CLOSE int full = open("/dev/full", O_WRONLY);
    assert_true(lseek(input, 2, SEEK_SET) == 2 && lseek(output, 2, SEEK_SET) == 2);
    struct relayed relayed;
    relay(&relayed, fixture, (struct guest_request){SHELL("cat; echo a >&2; echo b; exit 3")},
          input, output);
    RUN_UNTIL(fixture->loop, !relayed.relay);
    assert_int_equal(relayed.status, 3);
    shell(fixture, "cmp out expected");

    relay(&relayed, fixture, (struct guest_request){SHELL("cat; echo lost")}, nothing, full);
    RUN_UNTIL(fixture->loop, !relayed.relay);
    assert_int_equal(relayed.status, GUEST_STATUS_FAILED);
}

static bool collect(int fd, struct buf *into, const char *until)
{
    char bytes[4096];
    ssize_t got = read(fd, bytes, sizeof bytes);
    buf_add(into, (struct slice){bytes, got > 0 ? (size_t)got : 0});
    return until ? slice_ends(buf_slice(into), slice_of(until)) : got == 0;
}

static void test_a_full_pipe_waits_and_a_closed_one_raises_sigpipe(void **state)
{
    struct fixture *fixture = *state;
    int input[2] = {-1, -1}, output[2] = {-1, -1};
    assert_true(pipe(input) == 0 && pipe(output) == 0);
    fcntl(output[0], F_SETFL, O_NONBLOCK);
    struct relayed relayed;
    relay(&relayed, fixture, (struct guest_request){SHELL("seq 30000; touch sent; cat; exec yes")},
          input[0], output[1]);
    RUN_UNTIL(fixture->loop, access("sent", F_OK) == 0);
    assert_false((fcntl(input[0], F_GETFL) | fcntl(output[1], F_GETFL)) & O_NONBLOCK);
    assert_true(fd_write_all(input[1], SLICE("typed")));
    AUTO_BUF struct buf seen = {0};
    RUN_UNTIL(fixture->loop, collect(output[0], &seen, "29999\n30000\ntyped"));
    close(input[1]);
    close(output[0]);
    RUN_UNTIL(fixture->loop, !relayed.relay);
    assert_int_equal(relayed.status, GUEST_STATUS_SIGNAL_BASE + SIGPIPE);
    close(input[0]);
    close(output[1]);
}

static bool is_raw(int terminal)
{
    struct termios modes;
    assert_int_equal(tcgetattr(terminal, &modes), 0);
    return !(modes.c_lflag & ICANON);
}

static void test_a_terminal_is_raw_until_the_end(void **state)
{
    struct fixture *fixture = *state;
    AUTO_CLOSE int master = -1;
    AUTO_CLOSE int terminal = -1;
    assert_int_equal(openpty(&master, &terminal, NULL, NULL, &(struct winsize){30, 100}), 0);
    fcntl(master, F_SETFL, O_NONBLOCK);
    struct relayed relayed;
    AUTO_BUF struct buf seen = {0};
    relay(&relayed, fixture, (struct guest_request){SHELL("stty size; read _; stty size")},
          terminal, terminal);
    RUN_UNTIL(fixture->loop, collect(master, &seen, "30 100\r\n"));
    assert_true(is_raw(terminal));
    assert_int_equal(ioctl(master, TIOCSWINSZ, &(struct winsize){40, 120}), 0);
    assert_true(guest_relay_signal(relayed.relay, SIGWINCH));
    assert_true(fd_write_all(master, SLICE("\r")));
    RUN_UNTIL(fixture->loop, collect(master, &seen, "40 120\r\n") && !relayed.relay);
    assert_false(is_raw(terminal) || (fcntl(terminal, F_GETFL) & O_NONBLOCK));
}

static int listen_on(int family, uint16_t port)
{
    struct sockaddr_in v4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(family == AF_INET ? bind(fd, (struct sockaddr *)&v4, sizeof v4)
                                       : bind(fd, (struct sockaddr *)&v6, sizeof v6),
                     0);
    assert_int_equal(listen(fd, 1), 0);
    return fd;
}

static void on_bridge_done(void *owner)
{
    struct guest_bridge **bridge = owner;
    guest_bridge_free(*bridge);
    *bridge = NULL;
}

/* Returns the client's socket. */
static int bridge_to(struct guest_bridge **bridge, struct fixture *fixture, uint16_t port)
{
    AUTO_CLOSE int listener = listen_on(AF_INET, port + 1000);
    struct sockaddr_in to = {AF_INET, htons(port + 1000), {htonl(INADDR_LOOPBACK)}};
    int client = socket(AF_INET, SOCK_STREAM, 0), accepted;
    assert_int_equal(connect(client, (struct sockaddr *)&to, sizeof to), 0);
    fcntl(client, F_SETFL, O_NONBLOCK);
    RUN_UNTIL(fixture->loop, (accepted = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
    *bridge = guest_bridge_start(fixture->guest, accepted, port, on_bridge_done, bridge);
    assert_non_null(*bridge);
    return client;
}

static void test_each_direction_of_a_bridge_ends_by_itself(void **state)
{
    struct fixture *fixture = *state;
    for (uint16_t port = 7004; port <= 7006; port += 2) {
        AUTO_CLOSE int listener = listen_on(port == 7004 ? AF_INET : AF_INET6, port);
        struct guest_bridge *bridge;
        AUTO_CLOSE int client = bridge_to(&bridge, fixture, port);
        assert_true(fd_write_all(client, SLICE("question")));
        shutdown(client, SHUT_WR);
        int server;
        AUTO_BUF struct buf seen = {0};
        RUN_UNTIL(fixture->loop, (server = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
        RUN_UNTIL(fixture->loop, collect(server, &seen, NULL));
        assert_true(fd_write_all(server, SLICE(", answer")));
        close(server);
        RUN_UNTIL(fixture->loop, collect(client, &seen, NULL) && !bridge);
        assert_slice(buf_slice(&seen), "question, answer");
    }
}

static void test_a_port_that_refuses_resets_the_client(void **state)
{
    struct fixture *fixture = *state;
    struct guest_bridge *bridge;
    AUTO_CLOSE int client = bridge_to(&bridge, fixture, 7010);
    RUN_UNTIL(fixture->loop, !bridge);
    fcntl(client, F_SETFL, 0);
    assert_true(read(client, &(char){0}, 1) < 0 && errno == ECONNRESET);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_GUEST(test_clients_share_the_guest_but_cannot_run_it),
        WITH_GUEST(test_a_stalled_or_broken_client_harms_no_other),
        WITH_GUEST(test_files_are_relayed_from_where_they_stand),
        WITH_GUEST(test_a_full_pipe_waits_and_a_closed_one_raises_sigpipe),
        WITH_GUEST(test_a_terminal_is_raw_until_the_end),
        WITH_GUEST(test_each_direction_of_a_bridge_ends_by_itself),
        WITH_GUEST(test_a_port_that_refuses_resets_the_client),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
