#include "graph/graph.h"

#include <stdlib.h>

typedef enum mark { DEAD, LIVE, OPEN, PLACED } mark;

typedef struct visit {
    mark mark;
    int next_input, place;
} visit;

// Both searches keep their own stack, since a chain of nodes may be deeper than the thread's.
typedef struct search {
    const cv_graph *graph;
    visit *visits;
    int *stack, depth, placed;
} search;

static int producer_of(const search *s, int value) {
    return value == CV_NONE ? CV_NONE : s->graph->values.items[value].producer;
}

static void reach(search *s, int value) {
    int node = producer_of(s, value);
    if (node == CV_NONE || s->visits[node].mark != DEAD) return;
    s->visits[node].mark = LIVE;
    s->stack[s->depth++] = node;
}

static void mark_live(search *s) {
    for (int i = 0; i < s->graph->outputs.count; i++) reach(s, s->graph->outputs.items[i]);
    while (s->depth > 0) {
        const cv_node *node = &s->graph->nodes.items[s->stack[--s->depth]];
        for (int i = 0; i < node->input_count; i++) reach(s, node->inputs[i]);
    }
}

static convoy_status open_node(search *s, int node) {
    if (node == CV_NONE || s->visits[node].mark >= PLACED) return CONVOY_OK;
    if (s->visits[node].mark == OPEN) return CV_FAIL(CONVOY_ERROR_INTERNAL, "the graph has a cycle");
    s->visits[node].mark = OPEN;
    s->stack[s->depth++] = node;
    return CONVOY_OK;
}

static convoy_status place_after_producers(search *s, int root) {
    CV_TRY(open_node(s, root));
    while (s->depth > 0) {
        const cv_node *node = &s->graph->nodes.items[s->stack[s->depth - 1]];
        visit *top = &s->visits[s->stack[s->depth - 1]];
        if (top->next_input < node->input_count) {
            CV_TRY(open_node(s, producer_of(s, node->inputs[top->next_input++])));
        } else {
            top->mark = PLACED;
            top->place = s->placed++;
            s->depth--;
        }
    }
    return CONVOY_OK;
}

static convoy_status reorder(cv_graph *graph, search *s, cv_node *ordered) {
    mark_live(s);
    for (int i = 0; i < graph->nodes.count; i++)
        if (s->visits[i].mark == LIVE) CV_TRY(place_after_producers(s, i));
    for (int i = 0; i < graph->nodes.count; i++)
        if (s->visits[i].mark == PLACED) ordered[s->visits[i].place] = graph->nodes.items[i];
    for (int i = 0; i < s->placed; i++) graph->nodes.items[i] = ordered[i];
    graph->nodes.count = s->placed;
    for (int i = 0; i < graph->values.count; i++) {
        int *producer = &graph->values.items[i].producer;
        if (*producer != CV_NONE)
            *producer = s->visits[*producer].mark == PLACED ? s->visits[*producer].place : CV_NONE;
    }
    return CONVOY_OK;
}

convoy_status cv_graph_tidy(cv_graph *graph) {
    size_t count = (size_t)graph->nodes.count + 1;
    search s = {.graph = graph, .visits = calloc(count, sizeof(visit)), .stack = calloc(count, sizeof(int))};
    cv_node *ordered = calloc(count, sizeof *ordered);
    convoy_status status = s.visits && s.stack && ordered ? reorder(graph, &s, ordered) : CV_OUT_OF_MEMORY();
    free(s.visits);
    free(s.stack);
    free(ordered);
    return status;
}
