#include "serve/server.h"

#include "describe.h"
#include "report.h"
#include "serve/conversation.h"
#include "timing.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum { MOST_CLIENTS = 64, TIDYING_MILLISECONDS = 500 };
static const double quick_seconds = 0.005;

typedef struct server {
    engine *runner;
    shelf *models;
    size_t upload_limit;
    int stop_fd, wake_fd;
    pthread_mutex_t lock; // over the channel, all below, and the clients but for their conversations
    pthread_cond_t thread_ended;
    channel *socket;
    struct client *clients;
    int connections, threads;
    conversation unknown; // for the refusals that need no thread
} server;

typedef struct client {
    server *host;
    peer address;
    pthread_cond_t changed;
    message *waiting; // from its arrival until it is answered
    request asked;    // what that says
    bool is_known;    // it has named a model, or has been given one
    bool has_left;
    bool is_quick;     // its last request was a frame that its model answered within quick_seconds
    bool has_listener; // the listening thread is answering, and its own must not
    conversation talk;
    struct client *next;
} client;

static void count_strangers(server *self) {
    int known = 0;
    for (const client *each = self->clients; each; each = each->next) known += each->is_known;
    shelf_set_strangers(self->models, self->connections > known);
}

// Its thread frees it.
static void dismiss(server *self, client *leaving) {
    if (leaving->has_left) return;
    client **link = &self->clients;
    while (*link != leaving) link = &(*link)->next;
    *link = leaving->next;
    leaving->has_left = true;
    pthread_cond_signal(&leaving->changed);
    count_strangers(self);
}

static void hold_back(client *self, double seconds) {
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    long nanoseconds = due.tv_nsec + (long)(seconds * 1e9);
    due = (struct timespec){due.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    while (!self->has_left && pthread_cond_clockwait(&self->changed, &self->host->lock, CLOCK_MONOTONIC, &due) == 0) {
    }
}

// Called with the lock held, which it gives up for the work itself.
static void answer_request(client *self) {
    server *host = self->host;
    reply answer;
    pthread_mutex_unlock(&host->lock);
    const double start = clock_seconds(), delay = conversation_answer(&self->talk, &self->asked, &answer);
    pthread_mutex_lock(&host->lock);
    self->is_quick = self->asked.kind == REQUEST_FRAME && self->talk.entry && clock_seconds() - start < quick_seconds;
    if (!self->is_known && self->talk.entry) {
        self->is_known = true;
        count_strangers(host);
    }
    if (delay > 0) hold_back(self, delay);
    // A request may have waited for longer than its sender, whose leaving was then seen before it had a thread.
    if (!channel_send(host->socket, &self->address, answer.bytes, answer.size)) dismiss(host, self);
    if (channel_has_message(host->socket)) eventfd_write(host->wake_fd, 1);
    message_destroy(self->waiting);
    self->waiting = NULL;
}

static void *serve_client(void *argument) {
    client *self = argument;
    server *host = self->host;
    pthread_mutex_lock(&host->lock);
    while (!self->has_left) {
        if (self->waiting && !self->has_listener)
            answer_request(self);
        else
            pthread_cond_wait(&self->changed, &host->lock);
    }
    message_destroy(self->waiting);
    conversation_end(&self->talk);
    pthread_cond_destroy(&self->changed);
    free(self);
    host->threads--;
    pthread_cond_signal(&host->thread_ended);
    pthread_mutex_unlock(&host->lock);
    return NULL;
}

static bool start_thread(void *(*body)(void *), void *argument, pthread_t *thread) {
    int error = pthread_create(thread, NULL, body, argument);
    return !error || FAIL("cannot start a thread: %s", strerror(error));
}

static void follow_connections(server *self) {
    int connection;
    for (bool is_open; channel_next_change(self->socket, &connection, &is_open); count_strangers(self)) {
        self->connections += is_open ? 1 : -1;
        for (client *each = self->clients, *next; each && !is_open; each = next) {
            next = each->next;
            if (each->address.connection == connection) dismiss(self, each);
        }
    }
}

static bool find_client(server *self, const peer *address, client **found) {
    for (*found = self->clients; *found; *found = (*found)->next)
        if (peers_equal(&(*found)->address, address) && (*found)->address.connection == address->connection)
            return true;
    follow_connections(self); // an earlier connection may have had the same number
    if (self->threads == MOST_CLIENTS) return FAIL("there are %d clients already", MOST_CLIENTS);
    client *fresh = allocate(1, sizeof *fresh);
    *fresh = (client){.host = self,
                      .address = *address,
                      .changed = PTHREAD_COND_INITIALIZER,
                      .talk = {.runner = self->runner, .models = self->models},
                      .next = self->clients};
    pthread_t thread;
    if (!start_thread(serve_client, fresh, &thread)) {
        free(fresh);
        return false;
    }
    pthread_detach(thread);
    self->threads++;
    *found = self->clients = fresh;
    return true;
}

static bool send_status(server *self, const peer *to) {
    json_t *status = shelf_describe(self->models);
    json_object_update_new(status, json_pack("{s:o, s:I, s:f}", "device", device_json(&self->runner->device), "frames",
                                             (json_int_t)self->runner->frames, "run_s",
                                             (double)self->runner->run_nanoseconds / 1e9));
    char *text = json_dumps(status, 0);
    json_decref(status);
    if (!text) return FAIL("out of host memory");
    channel_send(self->socket, to, text, strlen(text));
    free(text);
    return true;
}

static bool hand_over(server *self, message **received, const request *asked) {
    client *sender;
    TRY(find_client(self, &(*received)->sender, &sender));
    if (sender->waiting) return FAIL("a request came before the last one was answered");
    sender->waiting = *received, sender->asked = *asked;
    *received = NULL;
    if (asked->kind != REQUEST_FRAME) {
        sender->is_known = true;
        count_strangers(self);
    }
    // Waking its thread costs a twelfth of a round trip, and a lone client's quick frame holds nobody up.
    sender->has_listener = asked->kind == REQUEST_FRAME && sender->is_quick && self->connections == 1;
    if (sender->has_listener)
        answer_request(sender);
    else
        pthread_cond_signal(&sender->changed);
    return true;
}

static void dispatch(server *self, message *received) {
    request asked;
    if (!request_parse(received->parts, received->count, self->upload_limit, &asked) ||
        !(asked.kind == REQUEST_STATUS ? send_status(self, &received->sender) : hand_over(self, &received, &asked))) {
        reply answer;
        conversation_refuse(&self->unknown, asked.kind, &answer);
        channel_send(self->socket, &received->sender, answer.bytes, answer.size);
    }
    message_destroy(received);
}

static bool dispatch_next(server *self) {
    pthread_mutex_lock(&self->lock);
    message *received = channel_receive(self->socket);
    if (received) dispatch(self, received);
    pthread_mutex_unlock(&self->lock);
    return received;
}

static void *keep_tidy(void *argument) {
    server *self = argument;
    while (poll(&(struct pollfd){self->stop_fd, POLLIN, 0}, 1, TIDYING_MILLISECONDS) <= 0) shelf_tidy(self->models);
    return NULL;
}

static void listen_until_stopped(server *self) {
    enum { STOP, WAKE, MESSAGES, CONNECTIONS, COUNT };
    struct pollfd fds[COUNT] = {[STOP] = {self->stop_fd, POLLIN, 0},
                                [WAKE] = {self->wake_fd, POLLIN, 0},
                                [MESSAGES] = {self->socket->fds[0], POLLIN, 0},
                                [CONNECTIONS] = {self->socket->fds[1], POLLIN, POLLIN}};
    while (!fds[STOP].revents) {
        if (fds[WAKE].revents) eventfd_read(self->wake_fd, &(eventfd_t){0});
        if (fds[CONNECTIONS].revents) {
            pthread_mutex_lock(&self->lock);
            follow_connections(self);
            pthread_mutex_unlock(&self->lock);
        }
        poll(fds, COUNT, dispatch_next(self) ? 0 : -1);
    }
}

bool server_run(channel *socket, engine *runner, shelf *models, size_t upload_limit, int stop_fd) {
    server self = {.runner = runner,
                   .models = models,
                   .upload_limit = upload_limit,
                   .stop_fd = stop_fd,
                   .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .thread_ended = PTHREAD_COND_INITIALIZER,
                   .socket = socket};
    if (self.wake_fd < 0) return FAIL("cannot start the server: %s", strerror(errno));
    pthread_t tidier;
    bool started = start_thread(keep_tidy, &self, &tidier);
    if (started) listen_until_stopped(&self);
    pthread_mutex_lock(&self.lock);
    self.connections = INT_MAX; // these clients will be back, so their models stay in use
    while (self.clients) dismiss(&self, self.clients);
    while (self.threads) pthread_cond_wait(&self.thread_ended, &self.lock);
    pthread_mutex_unlock(&self.lock);
    if (started) pthread_join(tidier, NULL);
    close(self.wake_fd);
    return started;
}
