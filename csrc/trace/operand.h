// An argument of an op as its caller wrote it: a value, or a literal whose type is not decided yet.
// What an operand points to is only read during the call.
#ifndef OX_TRACE_OPERAND_H
#define OX_TRACE_OPERAND_H

#include "schema/schema.h"
#include "target/facts.h"

typedef enum {
    OX_ARG_ABSENT,
    OX_ARG_VALUE,
    OX_ARG_BOOL, // in `integer`
    OX_ARG_INTEGER,
    OX_ARG_UNSIGNED, // the bits of a uint64 past int64's range, in `integer`
    OX_ARG_HUGE,     // an integer past 64 bits, in `real`
    OX_ARG_REAL,
    OX_ARG_COMPLEX,
    OX_ARG_STRING,
    OX_ARG_SYM,  // never a constant
    OX_ARG_SYMS, // a flat list of integers and expressions
    OX_ARG_LIST,
    OX_ARG_BODY,
    OX_ARG_TYPE,
    OX_ARG_SPARSE, // an encoded sparse tensor, in `string`
} ox_operand_kind;

typedef struct ox_operand {
    const char *name; // the keyword, or NULL; positional operands come first
    uint8_t kind;
    uint8_t dtype;  // what a literal is when nothing else decides; usually OX_UNDEFINED
    uint32_t count; // items of a list; bytes of a string
    union {
        ox_id id; // a value or a body
        int64_t integer;
        double real;
        const double *parts; // real and imaginary
        const char *string;
        ox_sym sym;
        const ox_sym *syms;
        const struct ox_operand *items;
        const ox_type *type;
    };
} ox_operand;

// Value 0 gives an absent input.
static inline ox_operand ox_arg(ox_id value) {
    return (ox_operand){.kind = value ? OX_ARG_VALUE : OX_ARG_ABSENT, .id = value};
}

static inline ox_operand ox_arg_bool(bool truth) {
    return (ox_operand){.kind = OX_ARG_BOOL, .integer = truth};
}

static inline ox_operand ox_arg_int(int64_t integer) {
    return (ox_operand){.kind = OX_ARG_INTEGER, .integer = integer};
}

static inline ox_operand ox_arg_real(double real) {
    return (ox_operand){.kind = OX_ARG_REAL, .real = real};
}

static inline ox_operand ox_arg_string(const char *string) {
    return (ox_operand){.kind = OX_ARG_STRING, .count = (uint32_t)strlen(string), .string = string};
}

static inline ox_operand ox_arg_sym(ox_sym sym) {
    return (ox_operand){.kind = ox_sym_is_const(sym) ? OX_ARG_INTEGER : OX_ARG_SYM, .sym = sym};
}

static inline ox_operand ox_arg_syms(const ox_sym *syms, size_t count) {
    return (ox_operand){.kind = OX_ARG_SYMS, .count = (uint32_t)count, .syms = syms};
}

static inline ox_operand ox_arg_list(const ox_operand *items, size_t count) {
    return (ox_operand){.kind = OX_ARG_LIST, .count = (uint32_t)count, .items = items};
}

static inline ox_operand ox_arg_body(ox_id body) {
    return (ox_operand){.kind = OX_ARG_BODY, .id = body};
}

static inline ox_operand ox_named(const char *name, ox_operand operand) {
    operand.name = name;
    return operand;
}

static inline bool ox_operand_is_list(const ox_operand *operand) {
    return operand->kind == OX_ARG_SYMS || operand->kind == OX_ARG_LIST;
}

static inline ox_operand ox_operand_item(const ox_operand *list, uint32_t index) {
    return list->kind == OX_ARG_SYMS ? ox_arg_sym(list->syms[index]) : list->items[index];
}

// The widest category among its items; OX_IS_NOTHING for an empty list.
ox_category ox_operand_category(const ox_graph *g, const ox_operand *operand);

// For messages; lives in the scratch arena.
const char *ox_operand_text(ox_graph *g, const ox_operand *operand);

// Puts "Add(float32[2], 0.5) in scope 'a/b': " before the pending message. Always returns false.
OX_COLD bool ox_blame_call(ox_graph *g, const char *name, const ox_operand *operands, size_t count);

// The dtype that a literal has alone, among those in the mask. Undefined if the mask is empty.
ox_dtype ox_literal_dtype(const ox_graph *g, const ox_operand *literal, uint32_t allowed);

// The value of an operand. A literal gets `dtype`, or with OX_UNDEFINED its own, and must fit it exactly but
// for the rounding of floats. A value is returned as it is.
ox_id ox_operand_value(ox_graph *g, const ox_operand *operand, ox_dtype dtype);

// An int64 value that computes the expression: a scalar, or with `as_vector` of shape [1].
ox_id ox_sym_value(ox_graph *g, ox_sym sym, bool as_vector);

// An attribute of that kind; if undefined, of the kind that the operand looks like. `name` is kept, not
// copied.
bool ox_operand_attr(ox_graph *g, const ox_operand *operand, const char *name, ox_attr_kind kind,
                     ox_attr *attr);

// The set with this attribute in place of any of its name; for an absent operand, without it.
const ox_attr *ox_attrs_with(ox_graph *g, const ox_attr *old, const char *name, ox_operand operand);

#endif
