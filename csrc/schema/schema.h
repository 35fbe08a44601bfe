// Operator signatures. The table is generated; an op that is not in it gets an open signature on first use.
#ifndef OX_SCHEMA_SCHEMA_H
#define OX_SCHEMA_SCHEMA_H

#include "ir/graph.h"
#include "schema/ops.gen.h"

// Bit d of each mask stands for dtype d.
typedef struct {
    uint32_t tensor, sequence, optional, optional_sequence;
    uint32_t map_from_int64, map_from_string; // by the dtype of the values
    uint32_t sequence_of_maps;                // by the dtype of the keys
} ox_type_set;

enum {
    OX_OPTIONAL = 1,
    OX_VARIADIC = 2,      // only the last formal; it stands for all the rest
    OX_HETEROGENEOUS = 4, // variadic, and the types may differ
    OX_VECTOR = 8,        // an input of rank 1, for which a lone number is accepted
};

typedef struct {
    const char *name;
    uint16_t types;   // index into ox_type_sets, where 0 is any type
    uint8_t variable; // formals with one variable have one type; 0 if only one type is allowed
    uint8_t flags;
} ox_formal;

typedef struct {
    const char *name;
    uint8_t kind;
    bool is_required;
    uint8_t position;  // if not 0, later opsets take it as the input at this position
    uint16_t fallback; // its default in ox_attr_defaults, if that is a number or a string; else 0
} ox_attr_formal;

enum {
    OX_SCHEMA_RANDOM = 1,  // two equal calls may differ
    OX_SCHEMA_REMOVED = 2, // the op does not exist in these opsets
    OX_SCHEMA_OPEN = 4,    // no signature is known: it takes any inputs and attributes
    OX_SCHEMA_NO_RULE = 8, // its results' shapes are what someone declares; every open signature is so
};

struct ox_schema {
    const char *name, *domain; // the default domain is ""
    const ox_formal *inputs, *outputs;
    const ox_attr_formal *attrs; // sorted by name
    uint16_t op;                 // ox_op; OX_OP_COUNT for an open signature
    uint8_t input_count, output_count, attr_count;
    uint8_t min_inputs, min_outputs;
    uint8_t flags;
    int32_t since, until; // the versions of its domain that it holds for, inclusive
    ox_id function;       // the body, if it calls a local function
};

typedef struct {
    uint16_t first, count; // its versions in ox_schemas, oldest first
} ox_op_versions;

// What was released together with a version of the default domain.
typedef struct {
    uint8_t ir_version, ml_opset;
} ox_release;

enum { OX_OLDEST_OPSET = 7 };
#define OX_ML_DOMAIN "ai.onnx.ml"

extern const ox_type_set ox_type_sets[];
extern const ox_attr ox_attr_defaults[]; // without names
extern const ox_schema ox_schemas[];
extern const ox_op_versions ox_ops[OX_OP_COUNT]; // sorted by domain, then name
extern const ox_release ox_releases[OX_NEWEST_OPSET + 1];

// OX_OP_COUNT if there is none. "ai.onnx" is the default domain too.
ox_op ox_op_find(const char *domain, const char *name);

// The signature at a version of the op's domain, which may be a removed one; NULL before the first.
static inline const ox_schema *ox_schema_at(ox_op op, int version) {
    const ox_schema *oldest = &ox_schemas[ox_ops[op].first];
    for (const ox_schema *schema = oldest + ox_ops[op].count; schema-- != oldest;)
        if (schema->since <= version)
            return schema;
    return NULL;
}

// The open signature of an op at one version of its domain. It lives in the graph.
ox_schema *ox_schema_open(ox_graph *g, const char *domain, const char *name, int version);

// NULL if the signature has no such attribute.
static inline const ox_attr_formal *ox_schema_attr(const ox_schema *schema, const char *name) {
    for (uint32_t i = 0; i < schema->attr_count; i++)
        if (schema->attrs[i].name[0] == name[0] && strcmp(schema->attrs[i].name, name) == 0)
            return &schema->attrs[i];
    return NULL;
}

// What the attribute is where a node leaves it out, without its name; NULL if the signature does not say.
static inline const ox_attr *ox_schema_default(const ox_schema *schema, const char *name) {
    const ox_attr_formal *formal = ox_schema_attr(schema, name);
    return formal && formal->fallback ? &ox_attr_defaults[formal->fallback] : NULL;
}

// The formal for a position, or NULL past the last.
static inline const ox_formal *ox_formal_at(const ox_formal *formals, uint32_t count, uint32_t position) {
    if (position < count)
        return &formals[position];
    return count && formals[count - 1].flags & OX_VARIADIC ? &formals[count - 1] : NULL;
}

// Whatever is unknown about the type counts in its favour.
bool ox_type_set_allows(const ox_type_set *set, const ox_type *type);

#endif
