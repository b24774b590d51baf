/* Closed-loop HTTP/1.1 load generator: TLS 1.3, X25519, AES-128-GCM, verified,
 * never resumed, direct or through CONNECT. It only ever dials 127.0.0.1.
 *
 * It opens every connection and makes one request on each, prints "ready", waits
 * for a line on stdin, runs the timed phase, prints JSON, and waits for EOF, so
 * the caller can sample the proxy around the timed phase. Any error is fatal. */
#include "load.h"

#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { RAMP_WINDOW = 64, HARD_LIMIT_S = 240 };
enum state { TUNNEL, HANDSHAKE, HEAD, BODY, PARKED };

struct conn {
    int fd;
    SSL *ssl;
    enum state state;
    double started;
    long body_left;
    size_t head_len;
    char head[2048];
};

static const char *domain = "localhost", *path = "/", *origin_port = "443", *header = "Accept: */*";
static char host[256];
static bool new_hosts;
static int port, use_connect, reconnect, poller;
static char request[1024], tunnel_request[1024];
static SSL_CTX *tls;

static void enter(struct conn *c, enum state state)
{
    c->state = state;
    c->head_len = 0;
}

/* Buffers a response head. Once it is whole, returns its length; else 0. */
static size_t take_head(struct conn *c, const char *data, size_t len)
{
    size_t room = sizeof c->head - 1 - c->head_len, n = len < room ? len : room;
    memcpy(c->head + c->head_len, data, n);
    c->head[c->head_len += n] = 0;
    char *end = strstr(c->head, "\r\n\r\n");
    if (!end && n == room)
        die("response head too long");
    if (!end)
        return 0;
    *end = 0;
    if (strncmp(c->head + 8, " 200", 4) != 0)
        die(c->head);
    return end + 4 - c->head;
}

static void send_request(struct conn *c)
{
    if (SSL_write(c->ssl, request, (int)strlen(request)) <= 0)
        die("write failed");
    enter(c, HEAD);
}

/* Advances a connection as far as it goes. Returns 1 when a response is whole. */
static int step(struct conn *c)
{
    static char buf[16384];
    int n;
    if (c->state == TUNNEL) {
        if ((n = (int)read(c->fd, buf, sizeof buf)) <= 0)
            die("CONNECT failed");
        if (!take_head(c, buf, n))
            return 0;
        enter(c, HANDSHAKE);
    }
    if (c->state == HANDSHAKE) {
        if ((n = SSL_connect(c->ssl)) == 1)
            send_request(c);
        else if (SSL_get_error(c->ssl, n) != SSL_ERROR_WANT_READ)
            die("handshake failed");
        return 0;
    }
    while ((n = SSL_read(c->ssl, buf, sizeof buf)) > 0) {
        if (c->state == PARKED)
            die("unsolicited data");
        if (c->state == HEAD) {
            size_t before = c->head_len, whole = take_head(c, buf, n);
            if (!whole)
                continue;
            char *length = strcasestr(c->head, "\ncontent-length:");
            if (!length)
                die("no Content-Length");
            c->body_left = strtol(length + 16, NULL, 10);
            n -= (int)(whole - before);
            enter(c, BODY);
        }
        if ((c->body_left -= n) <= 0) {
            enter(c, PARKED);
            return 1;
        }
    }
    if (SSL_get_error(c->ssl, n) != SSL_ERROR_WANT_READ)
        die("connection lost");
    return 0;
}

/* With -N the requests are for the host that was dialled last, so use one connection at a time. */
static void choose_host(void)
{
    static long visits;
    if (new_hosts)
        snprintf(host, sizeof host, "h%d-%ld.%s", getpid(), visits++, domain);
    else
        snprintf(host, sizeof host, "%s", domain);
    snprintf(request, sizeof request,
             "GET %s HTTP/1.1\r\nHost: %s:%s\r\n"
             "User-Agent: peerbench\r\n%s\r\n\r\n",
             path, host, origin_port, header);
    snprintf(tunnel_request, sizeof tunnel_request,
             "CONNECT %s:%s HTTP/1.1\r\n"
             "Host: %s:%s\r\n\r\n",
             host, origin_port, host, origin_port);
}

static void dial(struct conn *c)
{
    choose_host();
    c->fd = connect_loopback(port);
    fcntl(c->fd, F_SETFL, O_NONBLOCK);
    epoll_ctl(poller, EPOLL_CTL_ADD, c->fd, &(struct epoll_event){EPOLLIN, {.ptr = c}});
    c->ssl = SSL_new(tls);
    SSL_set_fd(c->ssl, c->fd);
    SSL_set_tlsext_host_name(c->ssl, host);
    SSL_set1_host(c->ssl, host);
    enter(c, use_connect ? TUNNEL : HANDSHAKE);
    if (!use_connect)
        step(c);
    else if (write(c->fd, tunnel_request, strlen(tunnel_request)) < 0)
        die("write failed");
}

static void begin(struct conn *c)
{
    c->started = now();
    if (c->ssl)
        send_request(c);
    else
        dial(c);
}

/* Runs until some connection has finished a request, and returns it. */
static struct conn *next_done(void)
{
    static struct epoll_event events[64];
    static int at, count;
    for (;;) {
        while (at >= count)
            at = 0, count = epoll_wait(poller, events, 64, -1);
        struct conn *c = events[at++].data.ptr;
        if (!step(c))
            continue;
        if (reconnect) {
            SSL_shutdown(c->ssl);
            SSL_free(c->ssl);
            close(c->fd);
            c->ssl = NULL;
        }
        return c;
    }
}

static void ramp(struct conn *conns, int count)
{
    for (int begun = 0, done = 0; done < count; done++) {
        while (begun < count && begun - done < RAMP_WINDOW)
            begin(&conns[begun++]);
        next_done();
    }
}

static void timed(struct conn *conns, int count, long limit, double seconds)
{
    float *us = calloc(limit, sizeof *us);
    if (!us)
        die("out of memory");
    long begun = 0, done = 0;
    double start = now();
    while (begun < count && begun < limit)
        begin(&conns[begun++]);
    while (done < begun) {
        struct conn *c = next_done();
        double t = now();
        us[done++] = (float)((t - c->started) * 1e6);
        if (begun < limit && t - start < seconds)
            begun++, begin(c);
    }
    double elapsed = now() - start;
    if (!done)
        die("no request finished");
    qsort(us, done, sizeof *us, by_value);
    printf("{\"requests\":%ld,\"seconds\":%f,\"p50_us\":%.1f,\"p99_us\":%.1f,\"max_us\":%.1f}\n",
           done, elapsed, us[done / 2], us[done * 99 / 100], us[done - 1]);
    free(us);
}

int main(int argc, char **argv)
{
    const char *ca = NULL;
    int count = 1, opt;
    long limit = 2000000;
    double seconds = 1;
    while ((opt = getopt(argc, argv, "p:h:o:u:H:C:c:n:d:xrN")) != -1)
        switch (opt) {
        case 'p':
            port = (int)strtol(optarg, NULL, 10);
            break;
        case 'N':
            new_hosts = true;
            break;
        case 'h':
            domain = optarg;
            break;
        case 'o':
            origin_port = optarg;
            break;
        case 'u':
            path = optarg;
            break;
        case 'H':
            header = optarg;
            break;
        case 'C':
            ca = optarg;
            break;
        case 'c':
            count = (int)strtol(optarg, NULL, 10);
            break;
        case 'n':
            limit = strtol(optarg, NULL, 10);
            break;
        case 'd':
            seconds = strtod(optarg, NULL);
            break;
        case 'x':
            use_connect = 1;
            break;
        case 'r':
            reconnect = 1;
            break;
        default:
            count = 0;
        }
    if (!port || !ca || count < 1 || limit < 1)
        die("usage: -p port -C ca.pem [-h host] [-o origin-port] [-u path] [-H header]\n"
            "  [-c connections] [-n max-requests] [-d seconds] [-x (CONNECT)] [-r (reconnect)]\n"
            "  [-N (a new subdomain for each connection)]");

    tls = client_context(ca);
    signal(SIGPIPE, SIG_IGN);
    alarm(HARD_LIMIT_S);
    setlinebuf(stdout);
    poller = epoll_create1(0);
    struct conn *conns = calloc(count, sizeof *conns);
    if (!conns)
        die("out of memory");
    ramp(conns, count);
    puts("ready");
    getchar();
    timed(conns, count, limit, seconds);
    getchar();
    free(conns);
    return 0;
}
