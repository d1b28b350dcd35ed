// The choices that a graph offers. A site is a node, or a chain of nodes that some solver can fuse. Sites that pose the
// same problem are of one kind, which is tuned once.
#pragma once

#include "tune/tune.h"

typedef struct cv_kind {
    cv_hash key;            // of all that solvers can see in the problem
    int site;               // the first of this kind
    cv_config_list configs; // the lowest estimate first
    int choice;
    double microseconds; // of the choice
    bool is_settled;     // by a remembered search
} cv_kind;

typedef struct cv_site {
    cv_problem problem;
    int kind;
} cv_site;

typedef struct cv_sites {
    const cv_graph *graph;
    CV_LIST(cv_kind) kinds;
    CV_LIST(cv_site) sites; // in the order of their last nodes
    int *successors;        // for each node, the only node that reads it, or CV_NONE
} cv_sites;

// Sites that together compute every node once, in an order that they can run in.
typedef CV_LIST(int) cv_cover;

// Fills zeroed `sites`, with each kind's choice being its lowest estimate. Clear them after a failure too.
convoy_status cv_sites_find(const cv_graph *graph, const cv_tune_options *options, cv_sites *sites);
void cv_sites_clear(cv_sites *sites);

// Finds the quickest cover. `wanted` is null, or marks kinds of which the cover must take sites for as many nodes as it
// can.
convoy_status cv_sites_cover(const cv_sites *sites, const bool *wanted, cv_cover *cover);

// Appends the recipes of the kinds' present choices.
convoy_status cv_sites_write_recipes(const cv_sites *sites, const cv_cover *cover, cv_recipe_list *recipes);
