// The server's ZeroMQ socket, which talks with many REQ sockets at once. One thread at a time may use it.
#pragma once

#include "files/file.h"

#include <zmq.h>

// Where a reply goes.
typedef struct peer {
    int connection; // as channel_next_change gives it
    size_t size;
    unsigned char identity[255];
} peer;

static inline bool peers_equal(const peer *a, const peer *b) {
    return a->size == b->size && memcmp(a->identity, b->identity, a->size) == 0;
}

typedef struct message {
    peer sender;
    int count; // of parts, of which the first two are kept
    zmq_msg_t kept[2];
    byte_span parts[2];
} message;

typedef struct channel {
    void *context, *socket, *monitor;
    char endpoint[256]; // as bound, with the port that was chosen for a `*`
    bool is_bound;
    int fds[2]; // one becomes readable when there is something new; read all there is before waiting on them
} channel;

// A peer that sends a part of more than `most_bytes` is cut off. Close the channel after a failure too.
bool channel_open(const char *endpoint, size_t most_bytes, channel *self);
void channel_close(channel *self);

// These never wait. They give null or false if there is nothing, or nobody to send to.
message *channel_receive(channel *self);
bool channel_next_change(channel *self, int *connection, bool *is_open);
bool channel_send(channel *self, const peer *to, const void *bytes, size_t size);
// After a send, the descriptors may not show a message that has come.
bool channel_has_message(channel *self);

void message_destroy(message *self);

// The client's side: sends one part to a server, and gives its reply as text, to be freed.
bool channel_ask(const char *endpoint, const char *question, double seconds, char **answer);
