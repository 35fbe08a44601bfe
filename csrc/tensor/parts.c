// Joining tensors, and cutting one into parts.
#include "tensor/checks.h"

ox_id ox_tensor_concat(ox_graph *g, ox_id *values, uint32_t count, int axis) {
    const ox_schema *schema = ox_trace_schema(g, OX_OP_Concat);
    if (g->error.status)
        return 0;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++)
        if (ox_type_of(g, values[i])->dims[axis] != 0)
            values[kept++] = values[i];
    if (kept < 2)
        return values[0];
    ox_attr along = {.name = schema->attrs[0].name, .kind = OX_ATTR_INT, .integer = axis};
    return ox_result(
        ox_append(g, &(ox_node_spec){schema, ox_attrs_intern(g, &along, 1), values, kept, 1, true}), 0);
}

// PyTorch lets a tensor of shape [0] join tensors of any rank.
static bool is_placeholder(const ox_type *type) {
    return type->rank == 1 && type->dims[0] == 0;
}

static bool can_join(ox_graph *g, const ox_type *a, const ox_type *b, int axis) {
    bool agree = a->rank == b->rank;
    for (int i = 0; agree && a != b && i < a->rank; i++)
        agree =
            i == axis || a->dims[i] == b->dims[i] || ox_sym_equal(&g->syms, a->dims[i], b->dims[i]) != OX_NO;
    return agree || ox_fail(&g->error, OX_E_SHAPE, "%s and %s cannot be joined", ox_type_text(g, a),
                            ox_type_text(g, b));
}

static void guard_join(ox_graph *g, const ox_type *a, const ox_type *b, int axis) {
    OX_BECAUSE(concat_skips_empty_inputs);
    for (int i = 0; a != b && i < a->rank; i++)
        if (i != axis && a->dims[i] != b->dims[i] &&
            (ox_tensor_may_be_empty(g, a) || ox_tensor_may_be_empty(g, b)))
            ox_guard_equal(g, a->dims[i], b->dims[i], "joining tensors");
}

// `cat`, or with the variant Unsqueeze `stack`.
ox_id ox_tensor_join(ox_graph *g, int variant, const ox_operand *args) {
    bool stacks = variant == OX_OP_Unsqueeze;
    uint32_t count = args[0].count;
    if (!ox_operand_is_list(&args[0]) || !count)
        return ox_fail(&g->error, OX_E_ARGUMENT, "expected a list or a tuple of at least one tensor");
    ox_operand *parts = ox_arena_array(&g->scratch, ox_operand, count);
    ox_id *values = ox_arena_array(&g->scratch, ox_id, count);
    const ox_type *model = NULL;
    for (uint32_t i = 0; parts && values && i < count; i++) {
        ox_operand item = ox_operand_item(&args[0], i);
        const ox_type *type = ox_tensor_ranked(g, &item, &values[i]);
        if (!type)
            return 0;
        parts[i] = ox_arg(values[i]);
        model = !model || is_placeholder(model) ? type : model;
    }
    if (!model || (!stacks && model->rank == 0))
        return ox_fail(&g->error, OX_E_SHAPE, "scalars cannot be concatenated; use stack");
    ox_dtype dtype = ox_tensor_promote(g, parts, count);
    ox_sym axis = ox_tensor_given(&args[1]) ? ox_tensor_axis(g, &args[1], model->rank + stacks) : 0;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        const ox_type *type = ox_type_of(g, parts[i].id);
        if ((!stacks && type->rank != model->rank && is_placeholder(type)) ||
            !can_join(g, model, type, stacks ? -1 : (int)axis))
            continue;
        guard_join(g, model, type, stacks ? -1 : (int)axis);
        ox_id value = ox_tensor_cast(g, parts[i].id, dtype);
        values[kept++] = stacks ? OX_EMIT(g, Unsqueeze, ox_arg(value), ox_arg_syms(&axis, 1)) : value;
    }
    return ox_tensor_concat(g, values, kept, (int)axis);
}

typedef struct {
    ox_id value;
    int axis;
    ox_sym size;
} cut;

static bool read_cut(ox_graph *g, const ox_operand *input, const ox_operand *dim, cut *c) {
    const ox_type *type = ox_tensor_ranked(g, input, &c->value);
    if (!type || type->rank == 0)
        return ox_fail(&g->error, OX_E_SHAPE, "a scalar cannot be split or iterated over");
    c->axis = ox_tensor_given(dim) ? ox_tensor_axis(g, dim, type->rank) : 0;
    c->size = type->dims[c->axis];
    return !g->error.status;
}

// Room for that many items of 8 bytes.
static void *room_for_parts(ox_graph *g, const cut *c, ox_sym count) {
    if (!ox_sym_is_const(count))
        ox_fail(&g->error, OX_E_TRACE,
                "the number of parts depends on the size %s, which is not known until the model runs; give "
                "a list of sizes, or loop with oxtrace.scan or oxtrace.fori_loop",
                ox_sym_text(g, c->size));
    else if (count < 0 || count > OX_MAX_OUTPUTS)
        ox_fail(&g->error, OX_E_VALUE, "the number of parts must be at most %d", OX_MAX_OUTPUTS);
    return g->error.status ? NULL : ox_arena_array(&g->scratch, ox_sym, count + 1);
}

static ox_results split_into(ox_graph *g, const cut *c, const ox_sym *sizes, ox_sym count) {
    if (count == 1 && sizes[0] == c->size)
        return (ox_results){ox_arena_copy(&g->scratch, &c->value, sizeof c->value), 1};
    ox_results parts = ox_emit_outputs(g, OX_OP_Split,
                                       OX_OPERANDS(ox_arg(c->value), ox_arg_syms(sizes, (size_t)count),
                                                   ox_named("axis", ox_arg_int(c->axis))),
                                       (uint32_t)count);
    // Inference follows no longer list of sizes.
    const ox_type *type = ox_type_of(g, c->value);
    for (uint32_t i = 0; count > OX_MAX_TRACKED_INTEGERS && i < parts.count; i++) {
        ox_sym dims[OX_MAX_RANK];
        memcpy(dims, type->dims, (size_t)type->rank * sizeof *dims);
        dims[c->axis] = sizes[i];
        ox_tensor_retype(g, parts.ids[i], ox_type_tensor(g, type->dtype, type->rank, dims));
    }
    return parts;
}

// Parts of one size, and a last one with what is left.
static ox_results split_evenly(ox_graph *g, const cut *c, ox_sym part, ox_sym count) {
    ox_sym *sizes = room_for_parts(g, c, count);
    if (!sizes)
        return (ox_results){0};
    for (ox_sym i = 0; i < count - 1; i++)
        sizes[i] = part;
    sizes[count - 1] = ox_sym_sub(&g->syms, c->size, ox_sym_mul(&g->syms, part, count - 1));
    if (count > 1 && !ox_sym_is_const(part) && g->opset < 18 && sizes[count - 1] == part)
        return ox_emit_outputs(g, OX_OP_Split,
                               OX_OPERANDS(ox_arg(c->value), ox_named("axis", ox_arg_int(c->axis))),
                               (uint32_t)count);
    return split_into(g, c, sizes, count);
}

static ox_sym divide_up(ox_graph *g, ox_sym a, ox_sym b) {
    ox_sym quotient = ox_sym_floordiv(&g->syms, a, b);
    if (quotient == OX_UNKNOWN || ox_sym_mul(&g->syms, quotient, b) == a)
        return quotient;
    return ox_sym_add(&g->syms, ox_sym_floordiv(&g->syms, ox_sym_sub(&g->syms, a, 1), b), 1);
}

ox_results ox_tensor_split(ox_graph *g, const ox_operand *args) {
    cut c;
    if (!read_cut(g, &args[0], &args[2], &c))
        return (ox_results){0};
    if (!ox_operand_is_list(&args[1])) {
        ox_sym part = ox_tensor_integer(g, &args[1]);
        if (c.size != 0 && ox_sym_upper(&g->syms, part) <= 0)
            ox_fail(&g->error, OX_E_VALUE, "the size of the parts must be positive");
        bool is_whole = c.size == 0 || ox_sym_at_most(&g->syms, c.size, part) == OX_YES;
        return split_evenly(g, &c, part, is_whole ? 1 : divide_up(g, c.size, part));
    }
    ox_sym *sizes = room_for_parts(g, &c, args[1].count);
    for (uint32_t i = 0; sizes && i < args[1].count; i++) {
        ox_operand item = ox_operand_item(&args[1], i);
        sizes[i] = ox_tensor_integer(g, &item);
    }
    if (!args[1].count)
        ox_fail(&g->error, OX_E_VALUE, "the list of sizes is empty");
    return g->error.status || !sizes ? (ox_results){0} : split_into(g, &c, sizes, args[1].count);
}

ox_results ox_tensor_chunk(ox_graph *g, const ox_operand *args) {
    cut c;
    ox_sym count = args[1].integer;
    if (args[1].kind != OX_ARG_INTEGER || count < 1)
        ox_fail(&g->error, OX_E_VALUE, "the number of chunks must be a positive int");
    if (!read_cut(g, &args[0], &args[2], &c))
        return (ox_results){0};
    ox_sym part = divide_up(g, c.size, count);
    // PyTorch gives fewer chunks if nothing would be left for the last, unless there is nothing at all.
    ox_sym last = ox_sym_sub(&g->syms, c.size, ox_sym_mul(&g->syms, part, count - 1));
    if (!ox_sym_is_const(c.size) && last != part)
        ox_guard_at_most(g, ox_sym_min(&g->syms, c.size, 1), last,
                         ox_need(g, "%d chunks of %s", (int)count, ox_sym_text(g, c.size)));
    return split_evenly(g, &c, part, ox_sym_is_const(c.size) && c.size ? divide_up(g, c.size, part) : count);
}

ox_results ox_tensor_unbind(ox_graph *g, const ox_operand *args) {
    cut c = {0};
    ox_id *rows = read_cut(g, &args[0], &args[1], &c) ? room_for_parts(g, &c, c.size) : NULL;
    for (ox_sym i = 0; rows && i < c.size; i++)
        rows[i] = OX_EMIT(g, Gather, ox_arg(c.value), ox_arg_int(i), ox_named("axis", ox_arg_int(c.axis)));
    return (ox_results){rows, rows ? (uint32_t)c.size : 0};
}
