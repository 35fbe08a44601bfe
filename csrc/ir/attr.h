// Attributes. A node's whole set is interned, with its lists and strings, so equal sets are the same pointer
// and are checked and encoded once. NULL is the empty set.
#ifndef OX_IR_ATTR_H
#define OX_IR_ATTR_H

#include "ir/type.h"

// Numbered as in ONNX.
typedef enum {
    OX_ATTR_UNDEFINED,
    OX_ATTR_FLOAT,
    OX_ATTR_INT,
    OX_ATTR_STRING,
    OX_ATTR_TENSOR,
    OX_ATTR_GRAPH,
    OX_ATTR_FLOATS,
    OX_ATTR_INTS,
    OX_ATTR_STRINGS,
    OX_ATTR_TENSORS,
    OX_ATTR_GRAPHS,
    OX_ATTR_SPARSE_TENSOR,
    OX_ATTR_SPARSE_TENSORS,
    OX_ATTR_TYPE,
    OX_ATTR_TYPES,
} ox_attr_kind;

// Start from {0}: the struct is hashed as bytes. Every pointer is to static or interned memory.
typedef struct {
    const char *name;
    uint32_t kind;
    uint32_t count; // items of a list; bytes of a string
    union {
        int64_t integer;
        float real;
        const char *string; // also a sparse tensor, as its encoded message
        ox_id id;           // a tensor, as a constant value; a graph, as a body
        const ox_type *type;
        const int64_t *integers;
        const float *reals;
        const ox_bytes *strings;
        const ox_id *ids;
    };
} ox_attr;

const ox_attr *ox_attrs_intern(ox_graph *g, const ox_attr *attrs, size_t count);

static inline uint32_t ox_attrs_count(const ox_attr *attrs) {
    return attrs ? ox_key_size(attrs) / (uint32_t)sizeof *attrs : 0;
}

// NULL if the set has no such attribute.
const ox_attr *ox_attrs_find(const ox_attr *attrs, const char *name);
int64_t ox_attrs_int(const ox_attr *attrs, const char *name, int64_t fallback);
float ox_attrs_float(const ox_attr *attrs, const char *name, float fallback);
const char *ox_attrs_string(const ox_attr *attrs, const char *name, const char *fallback);

#endif
