#include "serve/channel.h"

#include "report.h"

#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define MONITOR "inproc://connections"

// Each peer may have this many messages waiting, of any size up to the limit. REQ sockets need only one.
enum { WAITING_MESSAGES = 4, LINGER_MILLISECONDS = 200 };

// Gives null unless the endpoint is a file.
static const char *path_of(const char *endpoint) {
    const char *path = endpoint + strlen("ipc://");
    return strncmp(endpoint, "ipc://", strlen("ipc://")) == 0 && *path != '@' ? path : NULL;
}

// ZeroMQ deletes whatever is at the path, be it a user's file or the socket of a server that is still running.
static bool prepare_path(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return FAIL("a socket's path may have at most %zu bytes", sizeof address.sun_path - 1);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    struct stat found;
    if (lstat(path, &found) != 0) return folder_create(dirname(address.sun_path));
    if (!S_ISSOCK(found.st_mode)) return FAIL("a file that is not a socket is in the way");
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool is_left_over = connect(probe, (struct sockaddr *)&address, sizeof address) != 0 && errno == ECONNREFUSED;
    if (probe >= 0) close(probe);
    return is_left_over || FAIL("another server has it");
}

static bool zmq_succeeds(int result) { return result >= 0 || FAIL("%s", zmq_strerror(errno)); }

static bool set_option(void *socket, int option, int value) {
    return zmq_succeeds(zmq_setsockopt(socket, option, &value, sizeof value));
}

static bool get_option(void *socket, int option, void *value, size_t size) {
    return zmq_succeeds(zmq_getsockopt(socket, option, value, &size));
}

static bool create_socket(void *context, int type, void **socket) {
    *socket = context ? zmq_socket(context, type) : NULL;
    return zmq_succeeds(*socket ? 0 : -1);
}

static bool set_up(const char *endpoint, int64_t most_bytes, channel *self) {
    if (path_of(endpoint)) TRY(prepare_path(path_of(endpoint)));
    self->context = zmq_ctx_new();
    TRY(create_socket(self->context, ZMQ_ROUTER, &self->socket) &&
        create_socket(self->context, ZMQ_PAIR, &self->monitor));
    TRY(set_option(self->socket, ZMQ_ROUTER_MANDATORY, 1) && set_option(self->socket, ZMQ_RCVHWM, WAITING_MESSAGES) &&
        set_option(self->socket, ZMQ_LINGER, LINGER_MILLISECONDS) && set_option(self->socket, ZMQ_TCP_KEEPALIVE, 1) &&
        set_option(self->socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL) &&
        zmq_succeeds(zmq_setsockopt(self->socket, ZMQ_MAXMSGSIZE, &most_bytes, sizeof most_bytes)));
    TRY(zmq_succeeds(zmq_socket_monitor(self->socket, MONITOR, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED)) &&
        set_option(self->monitor, ZMQ_RCVHWM, 0) && zmq_succeeds(zmq_connect(self->monitor, MONITOR)));
    TRY(self->is_bound = zmq_succeeds(zmq_bind(self->socket, endpoint)));
    return get_option(self->socket, ZMQ_LAST_ENDPOINT, self->endpoint, sizeof self->endpoint) &&
           get_option(self->socket, ZMQ_FD, &self->fds[0], sizeof(int)) &&
           get_option(self->monitor, ZMQ_FD, &self->fds[1], sizeof(int));
}

bool channel_open(const char *endpoint, size_t most_bytes, channel *self) {
    *self = (channel){0};
    if (set_up(endpoint, (int64_t)most_bytes, self)) return true;
    failure_prefix(endpoint);
    return FAIL_IN("cannot listen");
}

void channel_close(channel *self) {
    if (self->is_bound && path_of(self->endpoint)) unlink(path_of(self->endpoint));
    if (self->socket) zmq_socket_monitor(self->socket, NULL, 0);
    if (self->monitor) zmq_close(self->monitor);
    if (self->socket) zmq_close(self->socket);
    if (self->context) zmq_ctx_term(self->context);
    *self = (channel){0};
}

// The socket puts the sender's identity first, and a REQ socket an empty part after that.
message *channel_receive(channel *self) {
    peer sender = {.connection = -1};
    int size = zmq_recv(self->socket, sender.identity, sizeof sender.identity, ZMQ_DONTWAIT);
    if (size < 0) return NULL;
    message *received = allocate(1, sizeof *received);
    received->sender = sender;
    received->sender.size = (size_t)size < sizeof sender.identity ? (size_t)size : sizeof sender.identity;
    for (int i = 0; i < 2; i++) zmq_msg_init(&received->kept[i]);
    for (bool is_first = true, has_more = true; has_more; is_first = false) {
        zmq_msg_t spare, *part = !is_first && received->count < 2 ? &received->kept[received->count] : &spare;
        zmq_msg_init(&spare);
        has_more = zmq_msg_recv(part, self->socket, ZMQ_DONTWAIT) >= 0 && zmq_msg_more(part);
        if (is_first) received->sender.connection = zmq_msg_get(part, ZMQ_SRCFD);
        received->count += !is_first;
        zmq_msg_close(&spare);
    }
    for (int i = 0; i < 2; i++)
        received->parts[i] = (byte_span){zmq_msg_data(&received->kept[i]), zmq_msg_size(&received->kept[i])};
    return received;
}

void message_destroy(message *self) {
    if (!self) return;
    for (int i = 0; i < 2; i++) zmq_msg_close(&self->kept[i]);
    free(self);
}

// An event is 16 bits for its kind and 32 for the connection, and then a part with the endpoint.
bool channel_next_change(channel *self, int *connection, bool *is_open) {
    unsigned char event[6];
    if (zmq_recv(self->monitor, event, sizeof event, ZMQ_DONTWAIT) < 0) return false;
    uint16_t kind;
    memcpy(&kind, event, sizeof kind);
    memcpy(connection, event + sizeof kind, sizeof *connection);
    *is_open = kind == ZMQ_EVENT_ACCEPTED;
    zmq_recv(self->monitor, event, 0, ZMQ_DONTWAIT);
    return true;
}

bool channel_send(channel *self, const peer *to, const void *bytes, size_t size) {
    return zmq_send(self->socket, to->identity, to->size, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0 &&
           zmq_send(self->socket, "", 0, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0 &&
           zmq_send(self->socket, bytes, size, ZMQ_DONTWAIT) >= 0;
}

bool channel_has_message(channel *self) {
    int events;
    return get_option(self->socket, ZMQ_EVENTS, &events, sizeof events) && (events & ZMQ_POLLIN);
}

bool channel_ask(const char *endpoint, const char *question, double seconds, char **answer) {
    void *context = zmq_ctx_new(), *socket;
    int milliseconds = (int)fmin(ceil(seconds * 1000), INT_MAX);
    zmq_msg_t part;
    zmq_msg_init(&part);
    bool answered = create_socket(context, ZMQ_REQ, &socket) && set_option(socket, ZMQ_LINGER, 0) &&
                    set_option(socket, ZMQ_RCVTIMEO, milliseconds) &&
                    set_option(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL) &&
                    zmq_succeeds(zmq_connect(socket, endpoint)) &&
                    zmq_succeeds(zmq_send(socket, question, strlen(question), ZMQ_DONTWAIT)) &&
                    (zmq_msg_recv(&part, socket, 0) >= 0 || FAIL("no server answered within %g s", seconds));
    *answer = memcpy(allocate(zmq_msg_size(&part) + 1, 1), zmq_msg_data(&part), zmq_msg_size(&part));
    zmq_msg_close(&part);
    if (socket) zmq_close(socket);
    if (context) zmq_ctx_term(context);
    return answered || FAIL_IN(endpoint);
}
