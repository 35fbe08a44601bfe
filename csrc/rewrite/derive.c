#include "rewrite/derive.h"

#include "convert/convert.h"
#include "trace/function.h"
#include "trace/guard.h"
#include "trace/interface.h"
#include "trace/live.h"
#include "trace/tie.h"

enum {
    MOST_SEARCHED = 1000,    // nodes behind a condition
    FIRST_WITH_DEFAULTS = 4, // before this IR version every weight had to be listed as an input
    RELIANCE = OX_RELIES_ON_MIN | OX_RELIES_ON_MAX | OX_RELIES_ON_VALUE,
};

static ox_derivation *derivation_of(ox_inliner *in) {
    return (ox_derivation *)in;
}

// ---- The steps of the re-trace

static ox_id derive_data(ox_inliner *in, ox_id original) {
    ox_derivation *d = derivation_of(in);
    ox_id value = ox_inline_data(in, original);
    return value && d->hooks->weight ? d->hooks->weight(d, original, value) : value;
}

ox_results ox_derive_record(ox_derivation *d, const ox_node_spec *spec) {
    return ox_convert(d->g, spec, d->version);
}

static ox_results derive_node(ox_inliner *in, ox_id node, const ox_node_spec *spec, int version) {
    ox_derivation *d = derivation_of(in);
    d->node = node;
    d->version = version;
    return d->hooks->record ? d->hooks->record(d, spec) : ox_derive_record(d, spec);
}

// A runtime may have a kernel for a function's name, so a call keeps that only together with its attributes.
static ox_function_name function_name(ox_inliner *in, const ox_frame *frame, ox_id id) {
    const ox_node *call = ox_node_at(in->callee, id);
    const ox_schema *schema = call->schema;
    bool keeps_domain = ox_op_find(schema->domain, schema->name) == OX_OP_COUNT;
    for (uint32_t i = 0; i < ox_attrs_count(call->attrs); i++)
        keeps_domain &= call->attrs[i].kind != OX_ATTR_GRAPH && call->attrs[i].kind <= OX_ATTR_STRINGS;
    ox_node_spec spec = {.schema = schema};
    if (!keeps_domain || !ox_inline_attrs(in, frame, call->attrs, &spec))
        return (ox_function_name){OX_FUNCTION_DOMAIN, schema->name, 1, NULL};
    int version = in->callee->loaded ? in->callee->loaded->nodes.items[id].version : schema->since;
    return (ox_function_name){schema->domain, schema->name, version, spec.attrs};
}

static ox_results derive_call(ox_inliner *in, const ox_frame *frame, ox_id id, const ox_id *inputs) {
    ox_graph *g = in->g;
    ox_node call = *ox_node_at(in->callee, id);
    if (derivation_of(in)->expands_functions)
        return ox_inline_expand(in, frame, &call, inputs);
    ox_function_name name = function_name(in, frame, id);
    ox_id *present = ox_arena_array(&g->scratch, ox_id, 2 * (size_t)call.input_count);
    uint32_t count = 0;
    for (uint32_t i = 0; present && i < call.input_count; i++)
        if (inputs[i])
            present[count++] = inputs[i];
    ox_id body = present ? ox_function_open(g, present, count) : 0;
    if (!body)
        return (ox_results){0};
    ox_id *formals = present + call.input_count;
    for (uint32_t i = 0, next = 0; i < call.input_count; i++)
        formals[i] = inputs[i] ? ox_body_at(g, body)->inputs.items[next++] : 0;
    ox_results results = ox_inline_expand(in, frame, &call, formals);
    return ox_function_call_as(g, name, present, results.ids, results.count ? call.output_count : 0);
}

// Whether what is known of the value's contents may follow from a symbol's name or bounds.
static bool rests_on_symbols(const ox_graph *g, ox_id id, int *budget) {
    const ox_value *value = ox_value_at(g, id);
    if (value->kind != OX_VALUE_NODE)
        return value->kind == OX_VALUE_INPUT;
    if (!value->content || --*budget < 0)
        return true;
    for (uint32_t i = 0; !value->content->is_real && i < value->content->count; i++)
        if (!ox_sym_is_const(value->content->items[i].sym))
            return true;
    const ox_node *node = ox_node_at(g, value->origin);
    ox_op op = node->schema->op;
    bool picks_size =
        (op == OX_OP_Gather || op == OX_OP_Slice) && ox_producer(g, ox_node_inputs(g, node)[0], OX_OP_Shape);
    for (uint32_t i = picks_size; op != OX_OP_Shape && op != OX_OP_Size && i < node->input_count; i++)
        if (rests_on_symbols(g, ox_node_inputs(g, node)[i], budget))
            return true;
    return false;
}

// A guard goes only if numbers prove it. Symbols prove much that holds only because the guard is there.
static ox_id derive_guard(ox_inliner *in, const ox_node *node, ox_id violations) {
    ox_graph *g = in->g;
    const char *need = ox_guard_need(in->callee, node);
    const char *path = ox_graph_string(in->callee, node->scope).data;
    const char *slash = strrchr(path, '/');
    const ox_value *count = ox_value_at(g, violations);
    bool is_proved = count->content && count->type->rank == 0 && ox_dtype_is_integer(count->type->dtype) &&
                     ox_sym_equal(&g->syms, count->content->items[0].sym, 0) == OX_YES;
    int budget = MOST_SEARCHED;
    ox_id outer_scope = g->scope;
    g->scope = slash ? ox_graph_intern(g, path, (size_t)(slash - path)) : 0;
    if (strcmp(need, OX_AWAITS_BODY) == 0)
        ; // it is made anew with the ties
    else if (is_proved && rests_on_symbols(g, violations, &budget))
        ox_guard_zero(g, violations, need);
    else
        ox_inline_guard(in, node, violations);
    g->scope = outer_scope;
    ox_operand one = ox_arg_int(1);
    return ox_operand_value(g, &one, OX_INT32);
}

void ox_derive_rely_on_names(ox_derivation *d) {
    for (ox_id id = 1; id <= d->g->syms.exprs.keys.count; id++)
        if (ox_sym_info(&d->g->syms, OX_UNKNOWN | id)->name)
            ox_sym_rely(&d->g->syms, OX_UNKNOWN | id, OX_RELIES_ON_VALUE);
}

static void before_node(ox_inliner *in, ox_id id, ox_id *inputs) {
    ox_derivation *d = derivation_of(in);
    d->node = id;
    // A branch may be chosen because inputs have sizes of one name, which the end of the trace then guards.
    const ox_node *node = ox_node_at(d->source, id);
    int budget = MOST_SEARCHED;
    const ox_content *known =
        node->schema->op == OX_OP_If && node->input_count ? ox_value_at(d->g, inputs[0])->content : NULL;
    if (known && known->count && ox_sym_is_const(known->items[0].sym) &&
        rests_on_symbols(d->g, inputs[0], &budget))
        ox_derive_rely_on_names(d);
    if (d->hooks->before)
        d->hooks->before(d, inputs, node->input_count);
}

static void after_node(ox_inliner *in, ox_id id) {
    ox_derivation *d = derivation_of(in);
    const ox_node *node = ox_node_at(d->source, id);
    d->node = id;
    if (d->hooks->after)
        d->hooks->after(d, in->values + node->first_output, node->output_count);
}

static void after_tie(ox_inliner *in, ox_id id) {
    if (derivation_of(in)->hooks->sees_ties)
        after_node(in, id);
}

static void blame_node(ox_inliner *in, ox_id id) {
    ox_derivation *d = derivation_of(in);
    const ox_node *node = ox_node_at(d->source, id);
    const char *name = ox_derive_node_name(d, id);
    ox_id result = node->output_count ? ox_value_at(d->source, node->first_output)->name : 0;
    if (result && strcmp(ox_graph_string(d->source, result).data, name) != 0)
        ox_error_prefix(&d->g->error, "at the node '%s', which gives '%s'", name,
                        ox_graph_string(d->source, result).data);
    else
        ox_error_prefix(&d->g->error, "at the node '%s'", name);
}

static const ox_retrace_steps steps = {derive_data, derive_node, derive_call, derive_guard,
                                       before_node, after_node,  after_tie,   blame_node};

// ---- Inputs and outputs

static ox_sym same_symbol(void *context, ox_sym symbol) {
    ox_derivation *d = context;
    ox_syms *syms = &d->g->syms;
    ox_bound_size *bound = &d->in.sizes[(ox_id)symbol];
    const ox_expr_info *info = ox_sym_info(&d->source->syms, symbol);
    if (!bound->is_bound) {
        ox_sym same = info->is_fresh
                          ? ox_sym_fresh(syms, info->min, info->max)
                          : ox_sym_declare(syms, info->name, strlen(info->name), info->min, info->max);
        ox_sym_rely(syms, same, d->source->loaded ? 0 : info->relied & RELIANCE);
        *bound = (ox_bound_size){same, true};
    }
    return bound->size;
}

// Exporters write expressions that hold for their example alone, such as "past + 1". So those of a loaded
// model are only names.
static const ox_type *same_type(ox_derivation *d, const ox_type *type) {
    ox_graph *g = d->g;
    if (type->element)
        return ox_type_container(g, type->kind, type->dtype, same_type(d, type->element));
    if (type->kind == OX_TYPE_UNKNOWN)
        return g->unknown_type;
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++) {
        ox_sym size = dims[i] = type->dims[i];
        if (ox_sym_is_expr(size) && d->source->loaded && ox_sym_info(&d->source->syms, size)->depth) {
            const char *text = ox_sym_text(d->source, size);
            dims[i] = ox_sym_symbol(&g->syms, text, strlen(text));
        } else if (ox_sym_is_expr(size)) {
            dims[i] = ox_sym_substitute(&g->syms, &d->source->syms, size, same_symbol, d);
        }
    }
    return (type->kind == OX_TYPE_SPARSE ? ox_type_sparse : ox_type_tensor)(g, type->dtype, type->rank, dims);
}

static ox_id add_input(ox_derivation *d, ox_id original) {
    ox_graph *g = d->g;
    const ox_type *type = same_type(d, ox_type_of(d->source, original));
    if (d->hooks->input_type && !g->error.status)
        type = d->hooks->input_type(d, original, type);
    ox_id name = ox_derive_name(d, original);
    if (type->kind == OX_TYPE_UNKNOWN || (type->kind == OX_TYPE_TENSOR && !type->dtype))
        ox_fail(&g->error, OX_E_DTYPE,
                "'%s' cannot be an input, since its type is not known; declare that with oxtrace.annotate or "
                "oxtrace.register_op",
                ox_graph_string(g, name).data);
    ox_id input = g->error.status ? 0 : ox_add_input(g, ox_graph_string(g, name), type);
    ox_value_at(g, input)->is_fed_bool = false; // the source has the nodes for that, if it wants them
    (void)ox_vec_push(&g->error, &g->defaults, 0);
    return d->in.values[original] = input;
}

static void add_default(ox_derivation *d, ox_id input, ox_id original) {
    ox_graph *g = d->g;
    ox_id weight = ox_inline_value(&d->in, original);
    if (weight && !ox_value_at(g, weight)->name)
        weight = ox_graph_add_data(g, ox_type_of(g, weight), *ox_data_of(g, weight));
    else if (weight)
        *ox_graph_holder(g, ox_value_at(g, weight)->name) = 0;
    if (g->error.status)
        return;
    ox_value_at(g, weight)->name = ox_value_at(g, input)->name;
    ox_value_at(g, weight)->has_borrowed_name = false;
    g->defaults.items[ox_value_at(g, input)->origin] = weight;
}

static void add_inputs(ox_derivation *d) {
    const ox_graph *source = d->source;
    bool has_defaults =
        !d->freezes_defaults && !(source->loaded && source->loaded->ir_version < FIRST_WITH_DEFAULTS);
    for (uint32_t i = 0; i < ox_body_at(source, OX_ROOT)->inputs.count && !d->g->error.status; i++) {
        ox_id original = ox_body_at(source, OX_ROOT)->inputs.items[i];
        ox_id fallback = ox_input_default(source, i);
        bool is_needed = !d->outputs.count || d->in.value_marks[original] & OX_LIVE;
        if (!is_needed || d->in.values[original] || (fallback && !has_defaults))
            continue;
        ox_id input = add_input(d, original);
        if (input && fallback)
            add_default(d, input, fallback);
    }
    // A trace may have named sizes on the way.
    for (ox_id id = 1; !source->loaded && id <= source->syms.exprs.keys.count; id++) {
        const ox_expr_info *info = ox_sym_info(&source->syms, OX_UNKNOWN | id);
        if (info->name && !info->is_fresh && !d->g->error.status)
            same_symbol(d, OX_UNKNOWN | id);
    }
}

static void add_outputs(ox_derivation *d) {
    ox_graph *g = d->g;
    const ox_id_vec *outputs = d->outputs.count ? &d->outputs : &ox_body_at(d->source, OX_ROOT)->outputs;
    g->scope = 0;
    for (uint32_t i = 0; i < outputs->count && !g->error.status; i++) {
        ox_id original = outputs->items[i];
        ox_id name = ox_derive_name(d, original);
        ox_id value = ox_inline_value(&d->in, original);
        if (g->error.status ||
            ox_value_at(g, *ox_graph_holder(g, name))->is_output) // a model may list it twice
            continue;
        if (d->hooks->output)
            value = d->hooks->output(d, original, value);
        if (!g->error.status)
            ox_add_output(g, ox_graph_string(g, name), value);
    }
}

static void check_used_sizes(ox_inliner *in, ox_id original, ox_axis_set axes) {
    derivation_of(in)->hooks->used_sizes(derivation_of(in), original, axes);
}

static void derive(ox_derivation *d) {
    for (uint32_t i = 0; i < d->inputs.count && !d->g->error.status; i++)
        add_input(d, d->inputs.items[i]);
    if (d->outputs.count)
        ox_derive_mark_cut(d);
    else
        ox_inline_mark(&d->in);
    size_t names = 0;
    for (ox_id id = 1; id < d->source->nodes.count; id++)
        names += d->in.node_marks[id] ? 1 + ox_node_at(d->source, id)->output_count : 0;
    ox_table_reserve(&d->g->strings, names + names / 2); // with weights and scopes
    if (d->hooks->prepare)
        d->hooks->prepare(d);
    add_inputs(d);
    if (d->outputs.count && !d->g->error.status)
        ox_derive_measure_outside(d);
    if (d->hooks->begin && !d->g->error.status)
        d->hooks->begin(d);
    if (!d->g->error.status)
        ox_inline_root(&d->in);
    add_outputs(d);
    ox_inline_used_sizes(&d->in, d->hooks->used_sizes ? check_used_sizes : NULL);
    if (!d->g->error.status)
        ox_derive_finish(d);
}

bool ox_derive(ox_derivation *d) {
    static const ox_derive_hooks no_hooks;
    ox_graph *source = d->source;
    ox_arena_mark mark = ox_arena_position(&source->scratch);
    d->hooks = d->hooks ? d->hooks : &no_hooks;
    d->in = (ox_inliner){.g = d->g,
                         .callee = source,
                         .options = d->in.options,
                         .retrace = &steps,
                         .doubts_sizes = d->changes_shapes};
    d->text.error = &d->g->error;
    d->g->omits_guards = source->omits_guards;
    if (ox_inliner_init(&d->in))
        derive(d);
    if (source->error.status)
        ox_fail_memory(&d->g->error);
    source->error.status = OX_OK;
    ox_arena_release(&source->scratch, mark);
    ox_inliner_free(&d->in);
    ox_free(d->heirs.items);
    ox_free(d->text.data);
    d->heirs.items = NULL;
    d->heirs.count = d->heirs.capacity = 0;
    d->text = (ox_text){0};
    return !d->g->error.status;
}
