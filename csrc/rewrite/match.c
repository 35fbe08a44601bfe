// A search with backtracking. What remains to be matched is a list of goals on the C stack, so a choice, such
// as the order of a product's operands, is undone if anything after it fails, the handler included.
#include "rewrite/match.h"

#include <math.h>

#include "rewrite/constant.h"

enum { MOST_STEPS = 1 << 22 };

// The inputs of a node from `input` on, and then `next`.
typedef struct goal {
    const ox_term *term;
    ox_id node;
    uint32_t input;
    bool is_swapped;
    const struct goal *next;
} goal;

bool ox_is_commutative(ox_op op) {
    switch (op) {
    case OX_OP_Add:
    case OX_OP_And:
    case OX_OP_BitwiseAnd:
    case OX_OP_BitwiseOr:
    case OX_OP_BitwiseXor:
    case OX_OP_Equal:
    case OX_OP_Max:
    case OX_OP_Mean:
    case OX_OP_Min:
    case OX_OP_Mul:
    case OX_OP_Or:
    case OX_OP_Sum:
    case OX_OP_Xor: return true;
    default: return false;
    }
}

// ---- Attributes

const ox_attr *ox_node_attr(const ox_node *node, const char *name) {
    const ox_attr *attr = ox_attrs_find(node->attrs, name);
    return attr ? attr : ox_schema_default(node->schema, name);
}

// For all but tensors, which belong to a graph.
static bool is_same_attr(const ox_attr *a, const ox_attr *b) {
    if (a->kind != b->kind || a->count != b->count)
        return false;
    switch (a->kind) {
    case OX_ATTR_INT: return a->integer == b->integer;
    case OX_ATTR_FLOAT: return a->real == b->real && !signbit(a->real) == !signbit(b->real);
    case OX_ATTR_STRING: return !a->count || memcmp(a->string, b->string, a->count) == 0;
    case OX_ATTR_INTS: return !a->count || memcmp(a->string, b->string, a->count * sizeof(int64_t)) == 0;
    case OX_ATTR_FLOATS: return !a->count || memcmp(a->string, b->string, a->count * sizeof(float)) == 0;
    case OX_ATTR_STRINGS:
        for (uint32_t i = 0; i < a->count; i++)
            if (a->strings[i].size != b->strings[i].size ||
                memcmp(a->strings[i].data, b->strings[i].data, a->strings[i].size) != 0)
                return false;
        return true;
    default: return false;
    }
}

bool ox_is_default(const ox_schema *schema, const ox_attr *attr) {
    const ox_attr *fallback = ox_schema_default(schema, attr->name);
    if (fallback || attr->kind != OX_ATTR_INTS || schema->flags & OX_SCHEMA_OPEN)
        return fallback && is_same_attr(attr, fallback);
    // The specification gives these only in words.
    bool is_step = strcmp(attr->name, "strides") == 0 || strcmp(attr->name, "dilations") == 0;
    if (!is_step && strcmp(attr->name, "pads") != 0 && strcmp(attr->name, "output_padding") != 0)
        return false;
    for (uint32_t i = 0; i < attr->count; i++)
        if (attr->integers[i] != is_step)
            return false;
    return true;
}

// The rank in which the node's axes count, or 0 if that is not known.
static int rank_of_axes(const ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    ox_id counted = op == OX_OP_Unsqueeze || op == OX_OP_OneHot ? node->first_output
                    : node->input_count && op != OX_OP_COUNT    ? ox_node_inputs(g, node)[0]
                                                                : 0;
    return ox_type_of(g, counted)->rank > 0 ? ox_type_of(g, counted)->rank : 0;
}

static bool is_same_axis(int64_t a, int64_t b, int rank) {
    return (a < 0 ? a + rank : a) == (b < 0 ? b + rank : b);
}

static bool is_same_tensor(const ox_graph *g, ox_id value, const ox_graph *other, ox_id other_value) {
    const ox_type *a = ox_type_of(g, value);
    const ox_type *b = ox_type_of(other, other_value);
    const ox_data *data = ox_data_of(g, value);
    const ox_data *other_data = ox_data_of(other, other_value);
    return a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(ox_sym)) == 0 && data->bytes &&
           other_data->bytes && data->size == other_data->size &&
           memcmp(data->bytes, other_data->bytes, data->size) == 0;
}

static bool has_attr(const ox_match *m, const ox_node *node, const ox_attr *wanted) {
    const ox_attr *attr = ox_node_attr(node, wanted->name);
    if (!attr)
        return ox_is_default(node->schema, wanted);
    if (attr->kind == OX_ATTR_FLOAT && wanted->kind == OX_ATTR_INT)
        return (double)attr->real == (double)wanted->integer;
    if (attr->kind != wanted->kind || attr->count != wanted->count)
        return false;
    if (attr->kind == OX_ATTR_TENSOR)
        return is_same_tensor(m->g, attr->id, m->pattern->traced, wanted->id);
    if (attr->kind == OX_ATTR_INT && strcmp(wanted->name, "axis") == 0)
        return is_same_axis(attr->integer, wanted->integer, rank_of_axes(m->g, node));
    if (attr->kind != OX_ATTR_INTS || strcmp(wanted->name, "axes") != 0)
        return is_same_attr(attr, wanted);
    for (uint32_t i = 0; i < attr->count; i++)
        if (!is_same_axis(attr->integers[i], wanted->integers[i], rank_of_axes(m->g, node)))
            return false;
    return true;
}

static bool has_attrs(const ox_match *m, const ox_node *node, const ox_term *term) {
    for (uint32_t i = 0; i < term->attr_count; i++)
        if (!has_attr(m, node, &term->attrs[i]))
            return false;
    bool is_conv = node->schema->op == OX_OP_Conv || node->schema->op == OX_OP_ConvTranspose;
    for (uint32_t i = 0; m->pattern->traced && i < ox_attrs_count(node->attrs); i++) {
        const ox_attr *attr = &node->attrs[i];
        bool only_repeats_weight = is_conv && strcmp(attr->name, "kernel_shape") == 0;
        if (ox_attrs_find(term->attrs, attr->name) || only_repeats_weight ||
            ox_is_default(node->schema, attr))
            continue;
        const ox_attr *axis =
            strcmp(attr->name, "axis") == 0 ? ox_schema_default(node->schema, "axis") : NULL;
        if (!axis || !is_same_axis(attr->integer, axis->integer, rank_of_axes(m->g, node)))
            return false;
    }
    return true;
}

// ---- Literals

static bool is_same_number(const ox_term *term, size_t index, ox_dtype dtype, const void *bytes) {
    ox_dtype own = term->type->dtype;
    if (ox_dtype_is_integer(own) && ox_dtype_is_integer(dtype))
        return ox_element_load_integer(own, term->bytes, index) ==
               ox_element_load_integer(dtype, bytes, index);
    double wanted = ox_element_number(own, term->bytes, index);
    double number = ox_element_number(dtype, bytes, index);
    uint64_t bits;
    if (!ox_dtype_is_float(dtype))
        return number == wanted;
    if (term->is_approximate)
        return fabs(number - wanted) <= fabs(wanted) * fmax(1e-5, ldexp(1, -ox_dtypes[dtype].mantissa_bits));
    if (isnan(wanted) || !ox_float_encode(dtype, wanted, &bits))
        return isnan(wanted) && isnan(number);
    return bits == ox_element_load(dtype, bytes, index);
}

// Whether a constant of the shape [1, 1] does in this node what a scalar would.
static bool adds_no_axis(const ox_graph *g, const ox_node *node, ox_id value) {
    int rank = ox_type_of(g, value)->rank;
    ox_op op = node->schema->op;
    bool broadcasts = ox_is_commutative(op) || op == OX_OP_Sub || op == OX_OP_Div || op == OX_OP_Pow ||
                      op == OX_OP_Where || op == OX_OP_Mod || op == OX_OP_Less || op == OX_OP_Greater ||
                      op == OX_OP_LessOrEqual || op == OX_OP_GreaterOrEqual || op == OX_OP_Clip;
    for (uint32_t i = 0; broadcasts && i < node->input_count; i++) {
        ox_id other = ox_node_inputs(g, node)[i];
        if (other != value && !ox_is_constant(g, other) && ox_type_of(g, other)->rank >= rank)
            return true;
    }
    return false;
}

static bool are_axes(const ox_term *term, ox_integers axes, int rank) {
    for (int i = 0; i < axes.count; i++)
        if (!is_same_axis(axes.items[i],
                          (int64_t)ox_element_number(term->type->dtype, term->bytes, (size_t)i), rank))
            return false;
    return true;
}

// `value` is 0 if the node has it as an attribute, or not at all.
static bool is_literal(ox_graph *g, const ox_term *term, const ox_node *node, uint32_t position,
                       ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    int64_t count = ox_element_count(term->type);
    const ox_formal *formal = ox_formal_at(node->schema->inputs, node->schema->input_count, position);
    bool is_axes = formal ? strcmp(formal->name, "axes") == 0 : ox_schema_attr(node->schema, "axes") != NULL;
    is_axes &= formal || node->schema->op != OX_OP_Slice || position == 3;
    if (!value || is_axes) {
        ox_integers list = ox_integers_at(g, node, position);
        return list.count == count && ox_are_numbers(list) &&
               are_axes(term, list, is_axes ? rank_of_axes(g, node) : 0);
    }
    if (!ox_is_constant(g, value) || ox_element_count(type) != count)
        return false;
    if (type->rank == term->type->rank
            ? memcmp(type->dims, term->type->dims, (size_t)type->rank * sizeof(ox_sym)) != 0
            : term->type->rank || !adds_no_axis(g, node, value))
        return false;
    bool was_pinned = ox_value_at(g, value)->is_pinned;
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    const void *bytes = ox_constant_bytes(g, value, &g->scratch);
    bool is_same = bytes && ox_dtypes[type->dtype].category <= OX_IS_FLOAT &&
                   ox_dtypes[term->type->dtype].category <= OX_IS_FLOAT;
    for (int64_t i = 0; is_same && i < count; i++)
        is_same = is_same_number(term, (size_t)i, type->dtype, bytes);
    ox_arena_release(&g->scratch, mark);
    ox_value_at(g, value)->is_pinned = was_pinned || is_same;
    return is_same;
}

// ---- The search

// A traced pattern holds only for arguments like those that it was traced with.
static bool has_type(const ox_type *type, const ox_type *wanted) {
    if ((wanted->dtype && wanted->dtype != type->dtype) ||
        (wanted->rank != OX_NO_RANK && wanted->rank != type->rank))
        return false;
    for (int i = 0; i < wanted->rank; i++)
        if (ox_sym_is_const(wanted->dims[i]) && wanted->dims[i] != type->dims[i])
            return false;
    return true;
}

static bool is_of_op(const ox_term *term, const ox_schema *schema) {
    for (uint32_t i = 0; i < term->op_count; i++)
        if (term->ops[i]->op == schema->op)
            return schema->op != OX_OP_COUNT || (strcmp(schema->name, term->ops[i]->name) == 0 &&
                                                 strcmp(schema->domain, term->ops[i]->domain) == 0);
    return false;
}

static ox_id pursue(ox_match *m, const goal *rest);
static ox_id match_term(ox_match *m, const ox_term *term, ox_id value, const goal *place, const goal *rest);

static ox_id match_node(ox_match *m, const ox_term *term, ox_id value, const goal *rest) {
    ox_id id = ox_value_at(m->g, value)->kind == OX_VALUE_NODE ? ox_value_at(m->g, value)->origin : 0;
    const ox_node *node = ox_node_at(m->g, id);
    if (!id || !is_of_op(term, node->schema) ||
        (node->input_count > term->count && !term->takes_more_inputs) ||
        (term->output != OX_ANY_OUTPUT && value != node->first_output + (ox_id)term->output) ||
        !has_attrs(m, node, term))
        return 0;
    // The parts of a Split depend on how many there are.
    if (m->pattern->traced && node->schema->op == OX_OP_Split && node->output_count != term->output_count)
        return 0;
    bool may_swap = node->input_count == 2 && term->count == 2 && ox_is_commutative(node->schema->op) &&
                    ox_node_inputs(m->g, node)[0] != ox_node_inputs(m->g, node)[1];
    ox_id result = pursue(m, &(goal){term, id, 0, false, rest});
    return result || !may_swap ? result : pursue(m, &(goal){term, id, 0, true, rest});
}

static ox_id match_unbound(ox_match *m, const ox_term *term, ox_id value, const goal *place,
                           const goal *rest) {
    ox_graph *g = m->g;
    ox_id result = 0;
    switch (term->kind) {
    case OX_TERM_ANY: return !term->type || has_type(ox_type_of(g, value), term->type) ? pursue(m, rest) : 0;
    case OX_TERM_CONSTANT: return ox_value_at(g, value)->kind == OX_VALUE_DATA ? pursue(m, rest) : 0;
    case OX_TERM_LITERAL:
        return place && is_literal(g, term, ox_node_at(g, place->node), place->input, value) ? pursue(m, rest)
                                                                                             : 0;
    case OX_TERM_NODE:
        result = match_node(m, term, value, rest);
        if (result || !term->may_be_skipped)
            return result;
        return match_term(m, term->parts[0], value, place, rest);
    default:
        for (uint32_t i = 0; i < term->count && !result; i++)
            result = match_term(m, term->parts[i], value, place, rest);
        return result;
    }
}

// `place` is the goal that the value is an input of; NULL for the root.
static ox_id match_term(ox_match *m, const ox_term *term, ox_id value, const goal *place, const goal *rest) {
    if (++m->steps > MOST_STEPS)
        ox_fail(&m->g->error, OX_E_VALUE, "the pattern can be laid on the graph in too many ways");
    if (m->g->error.status)
        return 0;
    if (!term)
        return value ? 0 : pursue(m, rest);
    if (!value && term->kind != OX_TERM_LITERAL && term->kind != OX_TERM_EITHER)
        return term->may_be_absent ? pursue(m, rest) : 0;
    if (!value && term->may_be_absent && place &&
        !ox_integers_at(m->g, ox_node_at(m->g, place->node), place->input).count)
        return pursue(m, rest);
    ox_id bound = m->values[term->slot];
    if (bound && bound != value)
        return 0;
    if (bound && (m->pattern->traced || term->kind == OX_TERM_ANY)) // it is the very same term
        return pursue(m, rest);
    if (term->slot)
        m->values[term->slot] = value;
    ox_id result = match_unbound(m, term, value, place, rest);
    m->values[term->slot] = bound;
    return result;
}

static ox_id pursue(ox_match *m, const goal *rest) {
    while (rest && rest->input == rest->term->count)
        rest = rest->next;
    if (!rest)
        return m->handler(m->g, m);
    const ox_node *node = ox_node_at(m->g, rest->node);
    uint32_t position = rest->input ^ rest->is_swapped;
    goal later = *rest;
    later.input++;
    return match_term(m, rest->term->parts[rest->input],
                      position < node->input_count ? ox_node_inputs(m->g, node)[position] : 0, rest, &later);
}

ox_id ox_find_match(ox_graph *g, ox_match *m) {
    m->g = g;
    m->steps = 0;
    if (!(m->values = ox_arena_array(&g->scratch, ox_id, m->pattern->slot_count)))
        return 0;
    memset(m->values, 0, m->pattern->slot_count * sizeof(ox_id));
    return match_term(m, m->pattern->root, m->root, NULL, NULL);
}

ox_id ox_matched(const ox_match *m, const char *name) {
    for (uint32_t slot = 1; slot < m->pattern->slot_count; slot++)
        if (m->pattern->names[slot][0] == name[0] && strcmp(m->pattern->names[slot], name) == 0)
            return m->values[slot];
    return ox_fail(&m->g->error, OX_E_VALUE, "the pattern has no '%s'", name);
}
