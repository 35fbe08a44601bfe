// Measures a call before it is made, so that a small file of functions cannot ask for endless work.
#include "inline/inliner.h"

#define PLENTY ((uint64_t)1 << 40)

typedef struct {
    uint64_t size; // 0 until it is measured
    int height;    // of the calls below it
    bool is_open;
} measurement;

typedef struct {
    const ox_graph *g;
    ox_error *error;
    measurement *bodies;
} measurer;

// The range of a body has the nodes of its subgraphs too, and in a trace those of the functions that it
// defined.
static bool belongs_to(const ox_graph *g, const ox_node *node, ox_id body) {
    return g->loaded || ox_body_at(g, node->body)->function == ox_body_at(g, body)->function;
}

static void measure(measurer *m, ox_id body, int depth) {
    measurement *own = &m->bodies[body];
    *own = (measurement){.size = 1 + ox_body_at(m->g, body)->inputs.count +
                                 (uint64_t)ox_body_at(m->g, body)->outputs.count,
                         .is_open = true};
    ox_id end = ox_body_end(m->g, body);
    for (ox_id id = ox_body_at(m->g, body)->first_node; id < end && !m->error->status; id++) {
        const ox_node *node = ox_node_at(m->g, id);
        const measurement *called = &m->bodies[node->schema->function];
        if (!belongs_to(m->g, node, body))
            continue;
        if (called->is_open)
            ox_fail(m->error, OX_E_MODEL, "its function '%s' is recursive: it calls itself, in a cycle",
                    node->schema->name);
        else if (node->schema->function && !called->size && depth < OX_MAX_CALL_DEPTH)
            measure(m, node->schema->function, depth + 1);
        if (node->schema->function && called->height >= own->height)
            own->height = called->height + 1;
        if (depth + own->height >= OX_MAX_CALL_DEPTH)
            ox_fail(m->error, OX_E_MODEL, "its functions nest past the depth limit of %d", OX_MAX_CALL_DEPTH);
        own->size += ox_node_work(node) + called->size;
        own->size = own->size < PLENTY ? own->size : PLENTY;
    }
    own->is_open = false;
}

uint64_t ox_inline_size(const ox_graph *callee, ox_error *error) {
    measurer m = {callee, error, ox_zeroed(error, callee->bodies.count, sizeof(measurement))};
    if (!m.bodies)
        return 0;
    measure(&m, OX_ROOT, 0);
    uint64_t size = m.bodies[OX_ROOT].size;
    ox_free(m.bodies);
    return size;
}
