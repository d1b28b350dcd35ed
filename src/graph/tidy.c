#include "graph/graph.h"
#include "graph/order.h"

#include <stdlib.h>

static bool find_producer(const void *user, int node, int input, int *producer) {
    const cv_graph *graph = user;
    bool results = node == graph->nodes.count;
    if (input >= (results ? graph->outputs.count : graph->nodes.items[node].input_count)) return false;
    int value = results ? graph->outputs.items[input] : graph->nodes.items[node].inputs[input];
    *producer = value == CV_NONE ? CV_NONE : graph->values.items[value].producer;
    return true;
}

static convoy_status reorder(cv_graph *graph, const cv_order *order) {
    if (order->cycle != CV_NONE) return CV_FAIL(CONVOY_ERROR_INTERNAL, "the graph has a cycle");
    cv_node *ordered = calloc((size_t)order->count + 1, sizeof *ordered);
    if (!ordered) return CV_OUT_OF_MEMORY();
    for (int i = 0; i < graph->nodes.count; i++)
        if (order->places[i] != CV_NONE) ordered[order->places[i]] = graph->nodes.items[i];
    for (int i = 0; i < order->count; i++) graph->nodes.items[i] = ordered[i];
    free(ordered);
    graph->nodes.count = order->count;
    for (int i = 0; i < graph->values.count; i++) {
        int *producer = &graph->values.items[i].producer;
        if (*producer != CV_NONE) *producer = order->places[*producer];
    }
    return CONVOY_OK;
}

convoy_status cv_graph_tidy(cv_graph *graph) {
    cv_order order;
    convoy_status status = cv_order_nodes(graph->nodes.count, find_producer, graph, &order);
    if (status == CONVOY_OK) status = reorder(graph, &order);
    free(order.places);
    return status;
}
