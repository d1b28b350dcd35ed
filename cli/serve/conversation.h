// What the server knows of one client, and how it answers it. For one thread.
#pragma once

#include "serve/shelf.h"

// Start from all zeros but for the first two.
typedef struct conversation {
    engine *runner;
    shelf *models;
    shelf_entry *entry;
    detector finder;
    bool has_named_a_model;
    int failures;
    double refusal_seconds;
    digest last_complaint;
} conversation;

// Gives the seconds for which the reply should be held back.
double conversation_answer(conversation *self, const request *asked, reply *answer);
// Logs the thread's failure, unless it repeats the last one, and makes it the reply.
void conversation_refuse(conversation *self, request_kind kind, reply *answer);
void conversation_end(conversation *self);
