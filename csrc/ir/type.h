// Types of values, and the tracked contents of small tensors. Both are interned in their graph: they never
// change or move, and equal ones are the same pointer. No constructor returns NULL for a type: on failure it
// sets the graph's error and returns the type of which nothing is known.
#ifndef OX_IR_TYPE_H
#define OX_IR_TYPE_H

#include "ir/dtype.h"
#include "sym/sym.h"

typedef struct ox_graph ox_graph;

enum { OX_MAX_RANK = 64, OX_NO_RANK = -1 };

typedef enum {
    OX_TYPE_UNKNOWN,
    OX_TYPE_TENSOR,
    OX_TYPE_SEQUENCE,
    OX_TYPE_OPTIONAL,
    OX_TYPE_MAP,
    OX_TYPE_SPARSE,
} ox_type_kind;

typedef struct ox_type {
    const struct ox_type *element; // of a sequence or an optional; the values of a map
    uint16_t kind;
    uint16_t dtype; // of a tensor, OX_UNDEFINED if unknown; the keys of a map
    int32_t rank;   // OX_NO_RANK if unknown, and for all but tensors
    // A value's own dims are never OX_UNKNOWN: a fresh symbol stands in. Those of a sequence's element are
    // OX_UNKNOWN wherever the elements may differ.
    ox_sym dims[];
} ox_type;

// Room to build a tensor type in.
typedef struct {
    int rank;
    ox_sym dims[OX_MAX_RANK];
} ox_shape;

const ox_type *ox_type_tensor(ox_graph *g, ox_dtype dtype, int rank, const ox_sym *dims);
const ox_type *ox_type_sparse(ox_graph *g, ox_dtype dtype, int rank, const ox_sym *dims);
// A sequence, an optional or (with `key`) a map.
const ox_type *ox_type_container(ox_graph *g, ox_type_kind kind, ox_dtype key, const ox_type *element);

// The type with a fresh symbol for each of its own dims that is OX_UNKNOWN.
const ox_type *ox_type_with_symbols(ox_graph *g, const ox_type *type);

// The element count of a tensor type, or OX_UNKNOWN.
ox_sym ox_type_size(ox_graph *g, const ox_type *type);

// For messages: "float32[batch, 3]", "sequence(int64[...])", "past + seq". Both live in the scratch arena.
const char *ox_type_text(ox_graph *g, const ox_type *type);
const char *ox_sym_text(ox_graph *g, ox_sym sym);

enum { OX_MAX_TRACKED_INTEGERS = 256, OX_MAX_TRACKED_REALS = 16 };

// All the elements of a small tensor of static shape, in row-major order. Inference tracks them from node to
// node: the Shape of a float32[n, 3] has the content {n, 3}. A sequence's content is private to
// infer/sequence.c, so check the value's kind of type before reading it as elements.
typedef struct {
    uint32_t count;
    uint32_t is_real; // floats are in `real`; integers and bools are in `sym`, and some may be OX_UNKNOWN
    union {
        ox_sym sym;
        double real;
    } items[];
} ox_content;

// Both return NULL, which means "not tracked", past the limits above.
const ox_content *ox_content_of_syms(ox_graph *g, const ox_sym *items, size_t count);
const ox_content *ox_content_of_reals(ox_graph *g, const double *items, size_t count);

static inline const ox_sym *ox_content_syms(const ox_content *content) {
    return (const ox_sym *)content->items;
}

#endif
