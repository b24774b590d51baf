/* Holds many event streams open, as both their origin and their client, and times each event from
 * the origin's write to the client's read.
 *
 *     streams HOST ORIGIN-PORT PROXY-PORT STREAMS EVENTS-A-SECOND SECONDS
 *
 * With proxy port 0 it goes direct. It reads ca.crt, leaf.crt and leaf.key, and prints JSON. */
#include "load.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { HARD_LIMIT_S = 240, STRAGGLER_WAIT_S = 2 };

#define STAMP "\"content\":\""

static const char *host;
static int origin_port, proxy_port, stream_count, listener;
static SSL **senders;

static void read_until(SSL *tls, const char *marker)
{
    char text[4096] = "";
    for (size_t len = 0, n; !strstr(text, marker); text[len += n] = '\0')
        if (!SSL_read_ex(tls, text + len, sizeof text - 1 - len, &n))
            die("a stream ended early");
}

static void write_text(SSL *tls, const char *text)
{
    if (SSL_write(tls, text, (int)strlen(text)) <= 0)
        die("write failed");
}

static void *accept_streams(void *unused)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!SSL_CTX_use_certificate_chain_file(context, "leaf.crt") ||
        !SSL_CTX_use_PrivateKey_file(context, "leaf.key", SSL_FILETYPE_PEM))
        die("cannot load the origin's certificate");
    for (int i = 0; i < stream_count; i++) {
        senders[i] = SSL_new(context);
        SSL_set_fd(senders[i], accept(listener, NULL, NULL));
        if (SSL_accept(senders[i]) != 1)
            die("the origin's handshake failed");
        read_until(senders[i], "}}");
        write_text(senders[i], "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                               "Transfer-Encoding: chunked\r\n\r\n");
    }
    return unused;
}

static void open_stream(SSL_CTX *context, int poller)
{
    static const char body[] = "{\"model\":\"m\",\"stream\":true,\"messages\":[],"
                               "\"stream_options\":{\"include_usage\":true}}";
    char text[1024];
    int fd = connect_loopback(proxy_port ? proxy_port : origin_port);
    if (proxy_port && (dprintf(fd, "CONNECT %s:%d HTTP/1.1\r\nHost: %s:%d\r\n\r\n", host,
                               origin_port, host, origin_port) < 0 ||
                       read(fd, text, sizeof text) < 12 || memcmp(text + 9, "200", 3) != 0))
        die("CONNECT failed");
    SSL *tls = SSL_new(context);
    SSL_set_fd(tls, fd);
    SSL_set_tlsext_host_name(tls, host);
    SSL_set1_host(tls, host);
    if (SSL_connect(tls) != 1)
        die("the client's handshake failed");
    snprintf(text, sizeof text,
             "POST /v1/chat/completions HTTP/1.1\r\nHost: %s:%d\r\nContent-Type: application/json"
             "\r\nContent-Length: %zu\r\n\r\n%s",
             host, origin_port, strlen(body), body);
    write_text(tls, text);
    read_until(tls, "text/event-stream");
    fcntl(fd, F_SETFL, O_NONBLOCK);
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = tls}});
}

static void send_event(SSL *tls)
{
    char event[256], chunk[300];
    int len =
        snprintf(event, sizeof event,
                 "data: {\"id\":\"chatcmpl-1\",\"object\":\"chat.completion.chunk\",\"model\":"
                 "\"m\",\"choices\":[{\"index\":0,\"delta\":{" STAMP "%.6f\"},"
                 "\"finish_reason\":null}],\"usage\":null}\n\n",
                 now());
    snprintf(chunk, sizeof chunk, "%x\r\n%s\r\n", len, event);
    write_text(tls, chunk);
}

/* Returns how many events it read, each of whose delays is now in `us`. */
static long read_events(int poller, float *us, long room)
{
    struct epoll_event ready[64];
    char text[16 * 1024 + 1];
    long count = 0;
    for (int i = epoll_wait(poller, ready, 64, 0); i-- > 0;)
        for (size_t n; SSL_read_ex(ready[i].data.ptr, text, sizeof text - 1, &n);) {
            text[n] = '\0';
            for (char *at = text; count < room && (at = strstr(at, STAMP));)
                us[count++] = (float)((now() - strtod(at + strlen(STAMP), &at)) * 1e6);
        }
    return count;
}

static void time_events(int poller, double rate, double seconds)
{
    long total = (long)(rate * seconds), sent = 0, seen = 0;
    float *us = calloc(total, sizeof *us);
    double start = now(), last_sent = start;
    while (us && seen < total && now() - start < seconds + STRAGGLER_WAIT_S) {
        if (sent < total && (now() - start) * rate >= (double)sent) {
            send_event(senders[sent++ % stream_count]);
            last_sent = now();
        }
        seen += read_events(poller, us + seen, total - seen);
    }
    if (!us || seen < total)
        die("events were lost, or the rate was not held");
    qsort(us, total, sizeof *us, by_value);
    printf("{\"events_per_s\":%.0f,\"p50_us\":%.1f,\"p99_us\":%.1f}\n",
           (double)total / (last_sent - start), us[total / 2], us[total * 99 / 100]);
    free(us);
}

int main(int argc, char **argv)
{
    if (argc != 7)
        die("usage: HOST ORIGIN-PORT PROXY-PORT STREAMS EVENTS-A-SECOND SECONDS");
    host = argv[1];
    origin_port = (int)strtol(argv[2], NULL, 10);
    proxy_port = (int)strtol(argv[3], NULL, 10);
    stream_count = (int)strtol(argv[4], NULL, 10);
    alarm(HARD_LIMIT_S);

    struct sockaddr_in local = loopback(origin_port);
    pthread_t origin;
    senders = calloc(stream_count, sizeof *senders);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (!senders || bind(listener, (struct sockaddr *)&local, sizeof local) ||
        listen(listener, SOMAXCONN) || pthread_create(&origin, NULL, accept_streams, NULL))
        die("cannot start the origin");
    SSL_CTX *context = client_context("ca.crt");
    int poller = epoll_create1(0);
    for (int i = 0; i < stream_count; i++)
        open_stream(context, poller);
    pthread_join(origin, NULL);
    sleep(2); /* The gateway records each stream as open after a second. */
    time_events(poller, strtod(argv[5], NULL), strtod(argv[6], NULL));
    return 0;
}
