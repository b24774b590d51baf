#include "dns/server.h"

#include "dns/tcp.h"
#include "dns/udp.h"

#include <unistd.h>

struct dns_server {
    int fd;
    struct dns_answerer answerer;
    struct dns_udp *udp; /* One of these two. */
    struct dns_tcp *tcp;
};

struct dns_server *dns_server_open(struct loop *loop, int fd, struct audit_log *log,
                                   const struct dns_hooks *hooks, void *owner)
{
    struct dns_server *server = calloc(1, sizeof *server);
    if (!server) {
        close(fd);
        return NULL;
    }
    server->fd = fd;
    server->answerer = (struct dns_answerer){.log = log, .hooks = hooks, .owner = owner};

    int type = 0;
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    if (type == SOCK_DGRAM)
        server->udp = dns_udp_open(loop, fd, &server->answerer);
    else if (type == SOCK_STREAM)
        server->tcp = dns_tcp_open(loop, fd, &server->answerer);
    if (server->udp || server->tcp)
        return server;
    dns_server_close(server);
    return NULL;
}

void dns_server_close(struct dns_server *server)
{
    if (!server)
        return;
    dns_udp_close(server->udp);
    dns_tcp_close(server->tcp);
    close(server->fd);
    free(server);
}
