// Carries out a plan. Each node is given its inputs in the dtype that it computes in, so a value is cast only
// where that differs from the one it has, and then once.
#include "rewrite/precision.h"

#include "rewrite/lazy.h"
#include "rewrite/slots.h"
#include "trace/repair.h"

typedef struct {
    ox_precision precision;
    ox_precision_plan plan;
    ox_table weights; // by a weight and a dtype; payload: the ox_id of that weight in the dtype
    ox_id kept_node;  // the outermost node around the present one that the user keeps, or 0
} converter;

static converter *converter_of(ox_derivation *d) {
    return d->context;
}

static bool is_float(const ox_type *type) {
    return type->kind == OX_TYPE_TENSOR && ox_is_plain_float(type->dtype);
}

static bool is_data(const ox_graph *g, ox_id value) {
    return ox_value_at(g, value)->kind == OX_VALUE_DATA;
}

static bool is_weight(const ox_graph *g, ox_id value) {
    return is_data(g, value) && (ox_value_at(g, value)->name || ox_data_of(g, value)->source);
}

static const ox_type *with_dtype(ox_graph *g, const ox_type *type, ox_dtype dtype) {
    return ox_type_tensor(g, dtype, type->rank, type->dims);
}

static ox_id cast_data(ox_derivation *d, ox_id value, ox_dtype dtype) {
    ox_graph *g = d->g;
    const void *entry =
        ox_table_intern(&converter_of(d)->weights, (ox_id[]){value, dtype}, 2 * sizeof(ox_id));
    if (!entry || *ox_key_payload(entry, ox_id))
        return entry ? *ox_key_payload(entry, ox_id) : 0;
    ox_data data = ox_lazy_cast(g, value, dtype);
    ox_id cast = ox_derive_weight(d, value,
                                  dtype == OX_FLOAT32   ? "_float32"
                                  : dtype == OX_FLOAT16 ? "_float16"
                                                        : "_bfloat16",
                                  with_dtype(g, ox_type_of(g, value), dtype), data);
    ox_source_release(data.source);
    return *ox_key_payload(entry, ox_id) = cast;
}

// A named weight is stored once, so that a state dict can replace it: in the new dtype if every reader takes
// that. Its other readers get a Cast.
static ox_id cast(ox_derivation *d, ox_id value, ox_dtype dtype) {
    ox_graph *g = d->g;
    const ox_type *type = ox_type_of(g, value);
    if (!is_float(type) || type->dtype == dtype)
        return value;
    if (is_data(g, value) && !is_weight(g, value) && dtype != OX_FLOAT64)
        return cast_data(d, value, dtype);
    const ox_node *earlier = ox_producer(g, value, OX_OP_Cast);
    if (earlier && type->dtype == OX_FLOAT32 &&
        ox_type_of(g, ox_node_inputs(g, earlier)[0])->dtype == dtype && dtype != OX_FLOAT64)
        return ox_node_inputs(g, earlier)[0];
    return ox_cast(g, value, dtype);
}

static ox_id convert_weight(ox_derivation *d, ox_id original, ox_id value) {
    const converter *self = converter_of(d);
    const ox_type *type = ox_type_of(d->g, value);
    bool converts = self->plan.values[original].is_converted && is_weight(d->g, value) && is_float(type) &&
                    type->dtype != self->precision.dtype;
    return converts ? cast_data(d, value, self->precision.dtype) : value;
}

static const ox_type *input_type(ox_derivation *d, ox_id original, const ox_type *type) {
    const converter *self = converter_of(d);
    ox_id fallback = ox_input_default(d->source, ox_value_at(d->source, original)->origin);
    bool converts = fallback ? self->plan.values[fallback].is_converted : !self->precision.keeps_io;
    return converts && is_float(type) ? with_dtype(d->g, type, self->precision.dtype) : type;
}

static ox_node_precision precision_of(ox_derivation *d) {
    return converter_of(d)->kept_node ? OX_STAYS : converter_of(d)->plan.nodes[d->node];
}

// The dtype that a node gives a value of the source, or takes it in. `present` is that of its other inputs.
static ox_dtype dtype_for(ox_derivation *d, ox_id original, ox_dtype present) {
    ox_dtype own =
        is_float(ox_type_of(d->source, original)) ? ox_type_of(d->source, original)->dtype : OX_FLOAT32;
    switch (precision_of(d)) {
    case OX_CONVERTS: return converter_of(d)->precision.dtype;
    case OX_WIDENS: return own == OX_FLOAT64 ? own : OX_FLOAT32;
    case OX_FOLLOWS: return present ? present : own;
    default: return own;
    }
}

// The widest dtype among the inputs that are no literals.
static ox_dtype present_dtype(const ox_graph *g, const ox_id *inputs, uint32_t count) {
    ox_dtype widest = OX_UNDEFINED;
    for (uint32_t i = 0; i < count; i++) {
        const ox_type *type = ox_type_of(g, inputs[i]);
        if (is_float(type) && (!is_data(g, inputs[i]) || is_weight(g, inputs[i])) &&
            ox_dtypes[type->dtype].bits > ox_dtypes[widest].bits)
            widest = type->dtype;
    }
    return widest;
}

static bool takes_any_float(ox_derivation *d, const ox_node *node, const ox_id *inputs) {
    ox_op op = node->schema->op;
    bool embeds = op == OX_OP_Gather && precision_of(d) == OX_CONVERTS && is_weight(d->g, inputs[0]) &&
                  ox_type_of(d->g, inputs[0])->dtype == converter_of(d)->precision.dtype;
    return op == OX_OP_Shape || op == OX_OP_Size || embeds ||
           ((op == OX_OP_Cast || op == OX_OP_CastLike || node->schema->function) &&
            precision_of(d) != OX_STAYS);
}

static void cast_inputs(ox_derivation *d, ox_id *inputs, uint32_t count) {
    converter *self = converter_of(d);
    const ox_node node = *ox_node_at(d->source, d->node);
    if (!self->kept_node && ox_node_body(&node, 0) && ox_keeps(self->precision.keep, d->source, &node))
        self->kept_node = d->node;
    uint32_t slots = node.schema->function ? 0 : ox_slot_count(d->source, &node);
    for (uint32_t i = 0; i < slots; i++) {
        ox_slot slot = ox_slot_at(d->source, &node, i);
        if (slot.given && self->plan.values[slot.argument].dtype)
            inputs[slot.position] = cast(d, inputs[slot.position], self->plan.values[slot.argument].dtype);
    }
    if (slots || !count || takes_any_float(d, &node, inputs))
        return;
    ox_dtype present = present_dtype(d->g, inputs, count);
    for (uint32_t i = 0; i < count; i++) {
        ox_id original = ox_node_inputs(d->source, &node)[i];
        if (!is_float(ox_type_of(d->g, inputs[i])))
            continue;
        ox_dtype dtype = dtype_for(d, original, present);
        if (dtype != OX_FLOAT32 && precision_of(d) != OX_STAYS && ox_input_stays(&node, i, dtype))
            dtype = OX_FLOAT32;
        inputs[i] = cast(d, inputs[i], dtype);
    }
}

// A cast between floats goes: its readers ask for what they need.
static ox_results record_cast(ox_derivation *d, const ox_node_spec *spec, ox_id original) {
    ox_graph *g = d->g;
    ox_id from = spec->inputs[0];
    bool is_like = spec->schema->op == OX_OP_CastLike;
    int64_t to = is_like ? ox_type_of(g, spec->inputs[1])->dtype : ox_attrs_int(spec->attrs, "to", 0);
    if (to != ox_type_of(d->source, original)->dtype && !is_like)
        return ox_derive_record(d, spec);
    if (!ox_is_plain_float((ox_dtype)to))
        return ox_derive_record(d, spec);
    if (is_float(ox_type_of(g, from)))
        return ox_only_result(g, from);
    ox_dtype dtype = dtype_for(d, original, OX_UNDEFINED);
    return ox_only_result(
        g, ox_result(ox_call(g, ox_trace_schema(g, OX_OP_Cast),
                             OX_OPERANDS(ox_arg(from), ox_named("to", ox_arg_int(dtype))), 0, false),
                     0));
}

static ox_results record(ox_derivation *d, const ox_node_spec *spec) {
    ox_graph *g = d->g;
    ox_op op = spec->schema->op;
    ox_id original = ox_node_at(d->source, d->node)->first_output;
    if (precision_of(d) == OX_STAYS)
        return ox_derive_record(d, spec);
    if (op == OX_OP_Cast || op == OX_OP_CastLike)
        return record_cast(d, spec, original);
    if (op != OX_OP_ConstantOfShape || !is_float(ox_type_of(d->source, original)))
        return ox_derive_record(d, spec);
    const ox_attr *fill = ox_attrs_find(spec->attrs, "value");
    ox_dtype dtype = dtype_for(d, original, OX_UNDEFINED);
    ox_operand zero = ox_arg_syms(&(ox_sym){0}, 1);
    ox_id value = fill ? cast(d, fill->id, dtype) : ox_operand_value(g, &zero, dtype);
    ox_node_spec filled = *spec;
    filled.attrs = ox_attrs_with(g, spec->attrs, "value", ox_arg(value));
    return ox_derive_record(d, &filled);
}

static void cast_results(ox_derivation *d, ox_id *results, uint32_t count) {
    converter *self = converter_of(d);
    ox_id first = ox_node_at(d->source, d->node)->first_output;
    self->kept_node = self->kept_node == d->node ? 0 : self->kept_node;
    for (uint32_t i = 0; i < count; i++)
        if (self->plan.values[first + i].dtype)
            results[i] = cast(d, results[i], self->plan.values[first + i].dtype);
}

static ox_id cast_output(ox_derivation *d, ox_id original, ox_id value) {
    const converter *self = converter_of(d);
    bool stays = self->precision.keeps_io || self->plan.values[original].overflows;
    return cast(d, value, stays ? ox_type_of(d->source, original)->dtype : self->precision.dtype);
}

bool ox_derive_precision(ox_derivation *d, ox_precision precision) {
    static const ox_derive_hooks hooks = {.input_type = input_type,
                                          .weight = convert_weight,
                                          .before = cast_inputs,
                                          .record = record,
                                          .after = cast_results,
                                          .sees_ties = true,
                                          .output = cast_output};
    ox_error *error = &d->g->error;
    converter self = {.precision = precision,
                      .plan = {ox_zeroed(error, d->source->nodes.count, 1),
                               ox_zeroed(error, d->source->values.count, sizeof *self.plan.values)}};
    ox_table_init(&self.weights, &d->g->arena, sizeof(ox_id));
    if (!error->status)
        ox_plan_precision(d, precision, self.plan);
    d->hooks = &hooks;
    d->context = &self;
    bool ok = ox_derive(d);
    d->context = NULL;
    ox_table_free(&self.weights);
    ox_free(self.plan.nodes);
    ox_free(self.plan.values);
    return ok;
}
