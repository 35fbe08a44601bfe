// Frees a size that was 1, by following its axis through the nodes. The new size is called the batch.
//
// A value that depends on the batch holds one slice for each element of it, and a slice is what the source
// computes. The batch lies in one of the slice's axes: alone, where that has the size 1, or between an outer
// and an inner part of it, as after [1, heads, n, d] has become [heads, n, d]. Shape gives the shape of a
// slice, so all arithmetic on sizes stays as it was, and only the nodes that use its results are adjusted.
//
// A node takes the batch along a route: axes of its inputs and outputs whose elements it keeps apart. Inputs
// are brought onto the route by a Reshape, a Transpose or an Expand. A node without a route is refused.
#ifndef OX_REWRITE_BATCH_H
#define OX_REWRITE_BATCH_H

#include "rewrite/shapes.h"

typedef struct {
    bool is_batched;
    bool is_original; // it is the very axis that was freed, so a node that works along it is refused
    int axis;
    ox_sym outer, inner;
} ox_batch_place;

// A value with its place, and the shape of a slice.
typedef struct {
    ox_id id;
    ox_batch_place place;
    ox_shape slice;
} ox_batched;

typedef struct {
    ox_derivation *d;
    ox_graph *g;
    ox_batching batching;
    OX_VEC(ox_batch_place) places; // by the new graph's values
    OX_VEC(ox_sym) earlier;        // sizes that other steps have freed
    struct ox_batch_note *notes;   // by the source's values
} ox_batcher;

// ---- batch_layout.c

ox_batched ox_batch_view(const ox_batcher *b, ox_id value);
// Notes the place, and returns the value.
ox_id ox_batch_keep(ox_batcher *b, ox_id value, ox_batch_place place);

// The batch before the whole of an axis.
static inline ox_batch_place ox_batch_leading(const ox_shape *slice, int axis) {
    return (ox_batch_place){true, false, axis, 1, slice->dims[axis]};
}

// The number of elements of a slice's runs that come before the batch in memory. Places that agree in it
// differ only by a Reshape.
ox_sym ox_batch_head(ox_graph *g, const ox_shape *slice, ox_batch_place place);

// The place in slices of another shape that leaves the memory as it is, or failing that the leading one.
ox_batch_place ox_batch_locate(ox_graph *g, const ox_batched *x, const ox_shape *slice);

// The value with its slices reshaped, and the batch in that place. One that had no batch is repeated.
ox_id ox_batch_arrange(ox_batcher *b, const ox_batched *x, const ox_shape *slice, ox_batch_place place);

// The same, for slices that have the size 1 at the place's axis and are broadcast along it.
ox_id ox_batch_spread(ox_batcher *b, const ox_batched *x, const ox_shape *slice, ox_batch_place place);

// The shape with a 1 put in before the axis.
ox_shape ox_shape_with_unit(ox_graph *g, const ox_shape *shape, int axis);

// ---- batch_routes.c

enum { OX_OFF_ROUTE = INT8_MIN };

typedef struct {
    const ox_graph *g;
    const ox_node_spec *spec;
    const ox_batched *inputs;
    // Filled in. An axis below 0 is one that a broadcast input would get by leading 1s.
    int8_t *input_axes, *output_axes;
    bool *broadcasts; // by input
} ox_route;

// Routes are numbered below this.
int ox_route_limit(const ox_route *route);
// False if the node has no route of that number.
bool ox_find_route(ox_route *route, int number);

bool ox_op_broadcasts(ox_op op);
bool ox_op_reduces(ox_op op);

// A list of integers that is an attribute, or else an input whose contents are known.
typedef struct {
    const ox_sym *items;
    uint32_t count;
    bool is_given, is_known;
} ox_setting;
ox_setting ox_setting_of(const ox_graph *g, const ox_node_spec *spec, const char *name);

// ---- batch_nodes.c

// Records a node, without bodies, of which some input is batched.
ox_results ox_batch_record(ox_batcher *b, const ox_node_spec *spec);

// Fails with the reason why a node prevents it.
OX_COLD ox_results ox_batch_refuse(ox_batcher *b, const char *reason);

#endif
