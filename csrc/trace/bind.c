// Binds a call's operands to a signature: which are inputs and which attributes, the dtypes of the literals,
// and the number of outputs.
#include <stdlib.h>

#include "trace/record.h"

typedef struct {
    ox_graph *g;
    const ox_schema *schema;
    const ox_operand **inputs; // NULL for an absent one
    uint32_t input_count;
    ox_attr *attrs;
    uint32_t attr_count;
    uint32_t output_count;
} binding;

static inline bool same_name(const char *a, const char *b) {
    return a[0] == b[0] && strcmp(a, b) == 0;
}

static bool set_input(binding *call, uint32_t position, const ox_operand *operand) {
    while (call->input_count <= position)
        call->inputs[call->input_count++] = NULL;
    if (call->inputs[position])
        return ox_fail(&call->g->error, OX_E_ARGUMENT, "the input '%s' is given twice",
                       call->schema->inputs[position].name);
    call->inputs[position] = operand->kind == OX_ARG_ABSENT ? NULL : operand;
    return true;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const ox_attr *)a)->name, ((const ox_attr *)b)->name);
}

// Keeps the attributes sorted by name, so that the order of keywords does not change the model. An open
// signature takes any number, so those are sorted at the end.
static bool set_attr(binding *call, const char *name, ox_attr_kind kind, const ox_operand *operand) {
    if (operand->kind == OX_ARG_ABSENT)
        return true;
    uint32_t place = call->attr_count++;
    for (; place && !(call->schema->flags & OX_SCHEMA_OPEN); place--) {
        int order = strcmp(call->attrs[place - 1].name, name);
        if (order == 0)
            return ox_fail(&call->g->error, OX_E_ARGUMENT, "the attribute '%s' is given twice", name);
        if (order < 0)
            break;
        call->attrs[place] = call->attrs[place - 1];
    }
    ox_operand vector = ox_arg_list(operand, 1);
    if (call->schema->op == OX_OP_ConstantOfShape && operand->kind != OX_ARG_VALUE &&
        !ox_operand_is_list(operand))
        operand = &vector; // its fill value has the shape [1]
    return ox_operand_attr(call->g, operand, name, kind, &call->attrs[place]);
}

// Binds to what is the input at this position in the op's newest version.
static bool set_position(binding *call, uint32_t position, const ox_operand *operand) {
    const ox_schema *schema = call->schema;
    if (ox_formal_at(schema->inputs, schema->input_count, position))
        return set_input(call, position, operand);
    for (uint32_t i = 0; i < schema->attr_count; i++)
        if (position && schema->attrs[i].position == position)
            return set_attr(call, schema->attrs[i].name, schema->attrs[i].kind, operand);
    return operand->kind == OX_ARG_ABSENT ||
           ox_fail(&call->g->error, OX_E_ARGUMENT,
                   "it takes at most %u inputs here; attributes go by keyword", schema->input_count);
}

// A keyword that this version of the op does not have: another version's spelling, or a mistake.
static bool set_foreign_keyword(binding *call, const ox_operand *operand) {
    const ox_schema *schema = call->schema;
    const ox_schema *oldest = &ox_schemas[ox_ops[schema->op].first];
    const ox_schema *having = NULL;
    ox_spelling spelling = {.word = operand->name};
    for (const ox_schema *version = oldest + ox_ops[schema->op].count; version-- != oldest;) {
        for (uint32_t i = 0; i < version->attr_count; i++) {
            if (version == schema)
                ox_spelling_consider(&spelling, version->attrs[i].name);
            if (!same_name(version->attrs[i].name, operand->name))
                continue;
            if (version->attrs[i].position)
                return set_position(call, version->attrs[i].position, operand);
            having = version;
        }
        for (uint32_t i = 0; i < version->input_count; i++) {
            if (version == schema)
                ox_spelling_consider(&spelling, version->inputs[i].name);
            if (!same_name(version->inputs[i].name, operand->name))
                continue;
            for (uint32_t j = 0; j < schema->attr_count; j++)
                if (i && schema->attrs[j].position == i)
                    return set_position(call, i, operand);
            having = version;
        }
    }
    ox_error *error = &call->g->error;
    if (having && operand->kind == OX_ARG_ABSENT)
        return true;
    if (schema->op == OX_OP_Split && same_name(operand->name, "num_outputs") &&
        operand->kind == OX_ARG_INTEGER && operand->integer > 0 && operand->integer <= OX_MAX_OUTPUTS &&
        !call->output_count) {
        call->output_count = (uint32_t)operand->integer;
        return true;
    }
    if (having) {
        ox_fail(error, OX_E_ARGUMENT, "it takes '%s' in opset %d, but not in this trace's", operand->name,
                having->since < OX_OLDEST_OPSET && !having->domain[0] ? OX_OLDEST_OPSET : having->since);
        return ox_error_needs_newer_opset(error, having > schema);
    }
    if (spelling.best)
        return ox_fail(error, OX_E_ARGUMENT, "it has no attribute or input '%s'; did you mean '%s'?",
                       operand->name, spelling.best);
    return ox_fail(error, OX_E_ARGUMENT, "it has no attribute or input '%s'", operand->name);
}

static bool set_keyword(binding *call, const ox_operand *operand) {
    const ox_schema *schema = call->schema;
    if (schema->flags & OX_SCHEMA_OPEN) {
        if (!operand->name[0])
            return ox_fail(&call->g->error, OX_E_ARGUMENT, "an attribute needs a name");
        ox_id name = ox_graph_intern(call->g, operand->name, strlen(operand->name));
        return name && set_attr(call, ox_graph_string(call->g, name).data, OX_ATTR_UNDEFINED, operand);
    }
    for (uint32_t i = 0; i < schema->attr_count; i++)
        if (same_name(schema->attrs[i].name, operand->name))
            return set_attr(call, schema->attrs[i].name, schema->attrs[i].kind, operand);
    for (uint32_t i = 0; i < schema->input_count; i++) {
        if (!same_name(schema->inputs[i].name, operand->name))
            continue;
        if (!(schema->inputs[i].flags & OX_VARIADIC) || operand->kind != OX_ARG_LIST)
            return set_input(call, i, operand);
        for (uint32_t j = 0; j < operand->count; j++)
            if (!set_input(call, i + j, &operand->items[j]))
                return false;
        return true;
    }
    return set_foreign_keyword(call, operand);
}

static bool is_tied(const ox_formal *a, const ox_formal *b) {
    return a->variable && a->variable == b->variable && !((a->flags | b->flags) & OX_HETEROGENEOUS);
}

// The dtype that a partner gives the literal at `position`; `ids` has the inputs that are values by now.
static ox_dtype literal_dtype(const binding *call, const ox_id *ids, uint32_t position,
                              const ox_formal *formal) {
    ox_graph *g = call->g;
    const ox_schema *schema = call->schema;
    const ox_operand *widest = call->inputs[position];
    bool has_untyped_partner = false;
    for (uint32_t i = 0; is_tied(formal, formal) && i < call->input_count; i++) {
        if (!call->inputs[i] || i == position ||
            !is_tied(formal, ox_formal_at(schema->inputs, schema->input_count, i)))
            continue;
        if (ox_type_of(g, ids[i])->dtype)
            return ox_type_of(g, ids[i])->dtype;
        has_untyped_partner |= ids[i] != 0;
        if (ox_operand_category(g, call->inputs[i]) > ox_operand_category(g, widest))
            widest = call->inputs[i];
    }
    if (has_untyped_partner)
        ox_fail(&g->error, OX_E_DTYPE,
                "the literal takes the dtype of its partner, which is not known; declare it with "
                "oxtrace.annotate");
    // Two signatures leave a partner unsaid: the base of a power, and the sequence that takes an item.
    const ox_type *first = ox_type_of(g, position == 1 ? ids[0] : 0);
    uint32_t allowed = ox_type_sets[formal->types].tensor;
    if (schema->op == OX_OP_Pow && ox_dtype_is_float(first->dtype) && allowed >> first->dtype & 1 &&
        ox_operand_category(g, widest) == OX_IS_FLOAT)
        return first->dtype;
    if (schema->op == OX_OP_SequenceInsert && first->element)
        return first->element->dtype;
    return ox_literal_dtype(g, widest, allowed);
}

static bool make_values(const binding *call, ox_id *ids) {
    bool has_literals = false;
    for (uint32_t i = 0; i < call->input_count; i++) {
        bool is_value = call->inputs[i] && call->inputs[i]->kind == OX_ARG_VALUE;
        ids[i] = is_value ? call->inputs[i]->id : 0;
        has_literals |= call->inputs[i] && !is_value;
    }
    for (uint32_t i = 0; has_literals && i < call->input_count; i++) {
        const ox_operand *literal = call->inputs[i];
        if (!literal || ids[i])
            continue;
        const ox_formal *formal = ox_formal_at(call->schema->inputs, call->schema->input_count, i);
        ox_dtype dtype = literal_dtype(call, ids, i, formal);
        ox_operand vector;
        if (formal->flags & OX_VECTOR && !ox_operand_is_list(literal)) {
            bool is_size = literal->kind == OX_ARG_SYM ||
                           (literal->kind == OX_ARG_INTEGER && ox_sym_is_const(literal->sym));
            vector = is_size ? ox_arg_syms(&literal->sym, 1) : ox_arg_list(literal, 1);
            literal = &vector;
        }
        ids[i] = ox_operand_value(call->g, literal, dtype);
        if (call->g->error.status)
            return false;
    }
    return true;
}

static const ox_attr *bound_attr(const binding *call, const char *name) {
    for (uint32_t i = 0; i < call->attr_count; i++)
        if (same_name(call->attrs[i].name, name))
            return &call->attrs[i];
    return NULL;
}

static bool count_split_outputs(binding *call, const ox_id *ids) {
    const ox_attr *sizes = bound_attr(call, "split");
    const ox_attr *parts = bound_attr(call, "num_outputs");
    const ox_type *sizes_type = ox_type_of(call->g, call->input_count > 1 ? ids[1] : 0);
    if (call->output_count) {
        ox_operand count = ox_arg_int(call->output_count);
        bool must_say = call->schema->since >= 18 && !parts && call->input_count < 2;
        return !must_say || set_attr(call, "num_outputs", OX_ATTR_INT, &count);
    }
    ox_sym count = parts                   ? parts->integer
                   : sizes                 ? sizes->count
                   : sizes_type->rank == 1 ? sizes_type->dims[0]
                                           : OX_UNKNOWN;
    if (!ox_sym_is_const(count))
        return ox_fail(&call->g->error, OX_E_ARGUMENT,
                       "the number of parts is not known; give `split`, `num_outputs` or `_outputs`");
    if (count < 1 || count > OX_MAX_OUTPUTS)
        return ox_fail(&call->g->error, OX_E_VALUE, "the number of parts must be from 1 to %d",
                       OX_MAX_OUTPUTS);
    call->output_count = (uint32_t)count;
    return true;
}

static bool count_outputs(binding *call, const ox_id *ids) {
    const ox_schema *schema = call->schema;
    if (schema->op == OX_OP_Split)
        return count_split_outputs(call, ids);
    if (call->output_count)
        return true;
    call->output_count = 1;
    if (schema->output_count == 1 && !(schema->outputs[0].flags & OX_VARIADIC))
        return true;
    const ox_attr *body = bound_attr(call, schema->op == OX_OP_If ? "then_branch" : "body");
    const ox_attr *training = bound_attr(call, "training_mode");
    if (schema->flags & OX_SCHEMA_OPEN)
        return true;
    if (body) // a loop's body also returns its condition
        call->output_count = ox_body_at(call->g, body->id)->outputs.count - (schema->op == OX_OP_Loop);
    else if (schema->outputs[0].flags & OX_VARIADIC)
        return ox_fail(&call->g->error, OX_E_ARGUMENT, "say how many outputs it has with `_outputs`");
    else if (!schema->min_outputs || (training && training->integer))
        call->output_count = schema->output_count;
    else
        call->output_count = schema->min_outputs;
    return true;
}

static bool check_required_attrs(binding *call) {
    const ox_schema *schema = call->schema;
    OX_BECAUSE(mean_variance_norm_needs_axes);
    if (OX_UNLIKELY(schema->op == OX_OP_MeanVarianceNormalization) && !bound_attr(call, "axes")) {
        static const ox_sym usual[] = {0, 2, 3};
        ox_operand axes = ox_arg_syms(usual, OX_COUNT(usual));
        return set_attr(call, "axes", OX_ATTR_INTS, &axes);
    }
    for (uint32_t i = 0; i < schema->attr_count; i++)
        if (schema->attrs[i].is_required && !bound_attr(call, schema->attrs[i].name))
            return ox_fail(&call->g->error, OX_E_ARGUMENT, "the attribute '%s' is required",
                           schema->attrs[i].name);
    return true;
}

static OX_NEVER_INLINE bool bind_any(ox_graph *g, const ox_operand *operands, size_t count,
                                     ox_node_spec *spec) {
    binding *call = &(binding){.g = g, .schema = spec->schema, .output_count = spec->output_count};
    size_t room = count + call->schema->input_count;
    for (size_t i = count; i && operands[i - 1].name; i--)
        room += operands[i - 1].kind == OX_ARG_LIST ? operands[i - 1].count : 0;
    call->attrs =
        ox_arena_alloc(&g->scratch, room * (sizeof(ox_attr) + sizeof(ox_operand *) + sizeof(ox_id)));
    if (!call->attrs)
        return false;
    call->inputs = (const ox_operand **)(call->attrs + room);
    ox_id *ids = (ox_id *)(call->inputs + room);
    for (uint32_t i = 0; i < count; i++)
        if (!(operands[i].name ? set_keyword(call, &operands[i]) : set_position(call, i, &operands[i])))
            return false;
    if (OX_UNLIKELY(call->schema->flags & OX_SCHEMA_OPEN))
        qsort(call->attrs, call->attr_count, sizeof *call->attrs, by_name);
    while (call->input_count > call->schema->min_inputs && !call->inputs[call->input_count - 1])
        call->input_count--;
    if (!check_required_attrs(call) || !make_values(call, ids) || !count_outputs(call, ids))
        return false;
    // A trailing input may be optional and yet count toward the minimum, as Loop's condition does.
    while (call->input_count < call->schema->min_inputs)
        ids[call->input_count++] = 0;
    spec->attrs = ox_attrs_intern(g, call->attrs, call->attr_count);
    spec->inputs = ids;
    spec->input_count = call->input_count;
    spec->output_count = call->output_count;
    return true;
}

// Most calls are like `Add(x, y)`: values by position, for an op with no attributes and one output.
bool ox_bind(ox_graph *g, const ox_operand *operands, size_t count, ox_node_spec *spec) {
    const ox_schema *schema = spec->schema;
    if (count != schema->input_count || count < schema->min_inputs || schema->attr_count ||
        schema->output_count != 1 || schema->outputs[0].flags & OX_VARIADIC || spec->output_count > 1)
        return bind_any(g, operands, count, spec);
    ox_id *ids = ox_arena_array(&g->scratch, ox_id, count);
    for (size_t i = 0; ids && i < count; i++) {
        if (operands[i].name || operands[i].kind != OX_ARG_VALUE)
            return bind_any(g, operands, count, spec);
        ids[i] = operands[i].id;
    }
    *spec = (ox_node_spec){schema, NULL, ids, (uint32_t)count, 1, spec->is_shared};
    return ids != NULL;
}

ox_results ox_call(ox_graph *g, const ox_schema *schema, const ox_operand *operands, size_t count,
                   uint32_t output_count, bool is_shared) {
    return ox_call_through(
        g, ox_append, &(ox_node_spec){.schema = schema, .output_count = output_count, .is_shared = is_shared},
        operands, count);
}
