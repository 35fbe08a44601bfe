#include "convert/convert.h"
#include "inline/inliner.h"
#include "trace/guard.h"
#include "trace/interface.h"
#include "trace/live.h"
#include "trace/tie.h"

enum { LONGEST_NAME = 200, PASSES_ALLOWED = 64 };

ox_id ox_inline_value(ox_inliner *in, ox_id id) {
    if (in->values[id])
        return in->values[id];
    const ox_value *value = ox_value_at(in->callee, id);
    if (value->kind == OX_VALUE_DATA)
        return in->values[id] = (in->retrace ? in->retrace->data : ox_inline_data)(in, id);
    if (value->kind == OX_VALUE_INPUT && value->body == OX_ROOT)
        return ox_inline_value(in, ox_input_default(in->callee, value->origin));
    return 0;
}

static ox_id *import_values(ox_inliner *in, const ox_id *values, uint32_t count) {
    ox_id *imported = ox_arena_array(&in->g->scratch, ox_id, count);
    for (uint32_t i = 0; imported && i < count; i++)
        imported[i] = ox_inline_value(in, values[i]);
    return in->g->error.status ? NULL : imported;
}

static int version_of(const ox_graph *callee, ox_id node) {
    const ox_schema *schema = ox_node_at(callee, node)->schema;
    return callee->loaded      ? callee->loaded->nodes.items[node].version
           : schema->domain[0] ? schema->since
                               : callee->opset;
}

static const ox_schema *import_schema(ox_inliner *in, const ox_schema *schema, int version) {
    ox_graph *g = in->g;
    in->has_custom_op |= schema->flags & OX_SCHEMA_NO_RULE;
    if (!(schema->flags & OX_SCHEMA_OPEN))
        return schema;
    if (!schema->domain[0] && version < OX_OLDEST_OPSET)
        ox_fail(&g->error, OX_E_MODEL, "it has opset %d, and models can be called from opset %d on", version,
                OX_OLDEST_OPSET);
    else if (!schema->domain[0] && version > OX_NEWEST_OPSET)
        ox_fail(&g->error, OX_E_MODEL, "it has opset %d, and this oxtrace knows the opsets up to %d", version,
                OX_NEWEST_OPSET);
    return ox_schema_open(g, schema->domain, schema->name, version);
}

static bool is_left_out(const ox_inliner *in, const ox_node *node, uint32_t output) {
    const ox_formal *formal = ox_formal_at(node->schema->outputs, node->schema->output_count, output);
    return ox_value_at(in->callee, node->first_output + output)->kind == OX_VALUE_NONE &&
           (!formal || formal->flags & OX_OPTIONAL);
}

static void leave_outputs_out(ox_inliner *in, const ox_node *node, ox_results results) {
    ox_graph *g = in->g;
    const ox_node *last = ox_node_at(g, g->nodes.count - 1);
    for (uint32_t i = 0; i < results.count && last->output_count == results.count; i++)
        if (is_left_out(in, node, i) && results.ids[i] == last->first_output + i)
            ox_value_at(g, results.ids[i])->kind = OX_VALUE_NONE;
}

static bool is_read_from(const ox_graph *g, ox_id first_node, ox_id value) {
    for (uint32_t i = first_node < g->nodes.count ? ox_node_at(g, first_node)->first_input
                                                  : g->operands.count;
         i < g->operands.count; i++)
        if (g->operands.items[i] == value)
            return true;
    return false;
}

// A conversion may have built an input's contents or sizes into an attribute, or chosen its nodes by them.
static void pin_used_contents(ox_graph *g, const ox_node_spec *spec, ox_id first_node) {
    if (g->nodes.count == first_node + 1 && ox_node_at(g, first_node)->schema == spec->schema)
        return;
    bool is_converted = g->nodes.count > first_node + 1;
    for (uint32_t i = 0; i < spec->input_count; i++) {
        ox_value *input = ox_value_at(g, spec->inputs[i]);
        if (is_converted)
            ox_use_sizes(g, spec->inputs[i], OX_ALL_AXES);
        if (input->content && ((!input->content->is_real && g->nodes.count > first_node + 1) ||
                               !is_read_from(g, first_node, spec->inputs[i])))
            input->is_pinned = true;
    }
}

ox_results ox_inline_convert(ox_inliner *in, ox_id node, const ox_node_spec *spec, int version) {
    return in->retrace ? in->retrace->record(in, node, spec, version) : ox_convert(in->g, spec, version);
}

static ox_results record(ox_inliner *in, const ox_frame *frame, ox_id id, const ox_node *node,
                         ox_id *inputs) {
    ox_graph *g = in->g;
    int version = version_of(in->callee, id);
    ox_node_spec spec = {.schema = import_schema(in, node->schema, version),
                         .inputs = inputs,
                         .input_count = node->input_count,
                         .output_count = node->output_count};
    while (spec.input_count && !inputs[spec.input_count - 1])
        spec.input_count--;
    while (spec.output_count > 1 && is_left_out(in, node, spec.output_count - 1))
        spec.output_count--;
    if (g->error.status)
        return (ox_results){0};
    if (spec.schema->op == OX_OP_If)
        return ox_inline_if(in, frame, id, &spec, version);
    if (!ox_inline_attrs(in, frame, node->attrs, &spec))
        return (ox_results){0};
    if (spec.schema->op == OX_OP_Constant && spec.output_count == 1) {
        ox_id constant = ox_inline_constant(in, spec.attrs);
        if (constant)
            return (ox_results){ox_arena_copy(&g->scratch, &constant, sizeof constant), 1};
        spec.is_shared = true; // it may be a sparse weight
    }
    ox_inline_legalize(in, node, version, inputs);
    ox_id first_node = g->nodes.count;
    ox_results results = ox_inline_convert(in, id, &spec, version);
    if (OX_UNLIKELY(g->error.status) && ox_inline_defer_mismatch(in, inputs, spec.input_count))
        results = ox_inline_convert(in, id, &spec, version);
    if (!in->retrace || spec.schema->domain[0] || version != g->opset) // a hook pins what it uses itself
        pin_used_contents(g, &spec, first_node);
    if (results.count > 1)
        leave_outputs_out(in, node, results);
    if (spec.schema->flags & OX_SCHEMA_NO_RULE && results.count && in->callee->loaded &&
        in->options.type_custom_op)
        in->options.type_custom_op(in->options.context, &spec, results);
    return results;
}

static bool spend(ox_inliner *in, uint64_t work) {
    if (work > in->work_left)
        return ox_fail(&in->g->error, OX_E_MODEL,
                       "its functions and loops expand past the limit of %d nodes and operands",
                       OX_MAX_EXPANSION);
    in->work_left -= work;
    return true;
}

ox_results ox_inline_expand(ox_inliner *in, const ox_frame *caller, const ox_node *call,
                            const ox_id *inputs) {
    ox_id function = call->schema->function;
    const ox_body *body = ox_body_at(in->callee, function);
    if (call->input_count > body->inputs.count || call->output_count > body->outputs.count)
        ox_fail(&in->g->error, OX_E_MODEL, "the function has only %u inputs and %u outputs",
                body->inputs.count, body->outputs.count);
    // A graph that it was given may call it again, and the values of the outer call must outlast that.
    size_t size = in->callee->values.count * sizeof(ox_id);
    const ox_id *outer_values = in->open_calls[function] && spend(in, in->callee->values.count)
                                    ? ox_arena_copy(&in->g->scratch, in->values, size)
                                    : NULL;
    for (uint32_t i = 0; i < body->inputs.count; i++)
        in->values[body->inputs.items[i]] = i < call->input_count ? inputs[i] : 0;
    in->open_calls[function]++;
    ox_results results = ox_inline_nodes(in, &(ox_frame){caller, call}, function);
    in->open_calls[function]--;
    if (outer_values)
        memcpy(in->values, outer_values, size);
    return results;
}

static OX_COLD void blame(ox_inliner *in, ox_id id, const ox_node *node, const ox_id *inputs) {
    ox_graph *g = in->g;
    ox_operand *operands = inputs ? ox_arena_array(&g->scratch, ox_operand, node->input_count) : NULL;
    if (in->is_blamed || !operands)
        return;
    in->is_blamed = true;
    for (uint32_t i = 0; i < node->input_count; i++)
        operands[i] = ox_arg(inputs[i]);
    ox_blame_call(g, node->schema->name, operands, node->input_count);
    if (in->retrace) {
        in->retrace->blame(in, id);
        return;
    }
    ox_id name = node->output_count ? ox_value_at(in->callee, node->first_output)->name : 0;
    if (name)
        ox_error_prefix(&g->error, "at its value '%s'", ox_graph_string(in->callee, name).data);
}

static void enter_scope(ox_inliner *in, ox_id scope) {
    if (scope != in->last_scope) {
        in->g->scope = in->scope;
        in->last_scope = scope;
        in->last_scope_here = ox_inner_scope(in->g, ox_graph_string(in->callee, scope));
    }
    in->g->scope = in->last_scope_here;
}

// A value at which a derived graph is cut. Its node may be needed for another result.
static bool is_given(const ox_inliner *in, ox_id value) {
    return in->value_marks[value] & OX_IS_GIVEN && in->values[value];
}

static void inline_node(ox_inliner *in, const ox_frame *frame, ox_id id) {
    ox_graph *g = in->g;
    const ox_node copy = *ox_node_at(in->callee, id); // a hook may write the callee, which moves its nodes
    const ox_node *node = &copy;
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    ox_id *inputs = import_values(in, ox_node_inputs(in->callee, node), node->input_count);
    ox_id first_value = g->values.count;
    if (!inputs)
        return;
    if (OX_UNLIKELY(ox_body_at(in->callee, node->body)->has_guards || in->callee->has_guards)) {
        bool is_guard = ox_guard_need(in->callee, node);
        if (is_guard || ox_is_tie(in->callee, node)) { // ties are made anew
            if (!is_given(in, node->first_output))
                in->values[node->first_output] =
                    !is_guard ? inputs[0]
                              : (in->retrace ? in->retrace->guard : ox_inline_guard)(in, node, inputs[1]);
            if (!is_guard && in->retrace && !g->error.status)
                in->retrace->after_tie(in, id);
            return;
        }
    }
    if (!frame || (in->retrace && g->first_local))
        enter_scope(in, node->scope);
    if (in->retrace)
        in->retrace->before(in, id, inputs);
    ox_results results = !node->schema->function ? record(in, frame, id, node, inputs)
                         : in->retrace           ? in->retrace->call(in, frame, id, inputs)
                                                 : ox_inline_expand(in, frame, node, inputs);
    if (OX_UNLIKELY(g->error.status)) {
        blame(in, id, node, inputs);
        return;
    }
    for (uint32_t i = 0; i < node->output_count; i++)
        if (!is_given(in, node->first_output + i))
            in->values[node->first_output + i] = ox_result(results, i);
    ox_inline_declared(in, frame, node, first_value);
    if (in->retrace && !g->error.status)
        in->retrace->after(in, id);
    if (g->body != OX_ROOT && node->output_count == 1 && ox_checks_operand(in->callee, node))
        in->values[node->first_output] = ox_trap_check(g, in->values[node->first_output]);
    if (in->retrace && g->error.status)
        blame(in, id, node, inputs);
    ox_arena_release(&g->scratch, mark);
}

static void inline_nodes(ox_inliner *in, const ox_frame *frame, ox_id id) {
    ox_graph *g = in->g;
    const ox_body *body = ox_body_at(in->callee, id);
    bool is_all_live = frame && in->callee->loaded;
    if (++in->depth > OX_MAX_CALL_DEPTH)
        ox_fail(&g->error, OX_E_MODEL, "its functions and subgraphs nest past the depth limit of %d",
                OX_MAX_CALL_DEPTH);
    ox_id end = ox_body_end(in->callee, id);
    for (ox_id n = body->first_node; n < end && !g->error.status; n++) {
        const ox_node *node = ox_node_at(in->callee, n);
        bool is_live = is_all_live ? node->output_count : in->node_marks[n];
        if (node->body == id && is_live && spend(in, ox_node_work(node)))
            inline_node(in, frame, n);
    }
    in->depth--;
}

ox_results ox_inline_nodes(ox_inliner *in, const ox_frame *frame, ox_id id) {
    const ox_body *body = ox_body_at(in->callee, id);
    inline_nodes(in, frame, id);
    const ox_id *outputs =
        in->g->error.status ? NULL : import_values(in, body->outputs.items, body->outputs.count);
    return (ox_results){outputs, outputs ? body->outputs.count : 0};
}

// A Loop's body may have to be recorded more than once, so the work is only roughly known beforehand.
static uint64_t allowed_work(ox_inliner *in) {
    const ox_graph *callee = in->callee;
    uint64_t own = (uint64_t)callee->nodes.count + callee->operands.count + callee->values.count;
    bool has_functions = callee->loaded ? callee->loaded->default_attrs.count : callee->functions.keys.count;
    uint64_t size = has_functions ? ox_inline_size(callee, &in->g->error) : own;
    if (size > own + OX_MAX_EXPANSION)
        ox_fail(&in->g->error, OX_E_MODEL, "its functions expand past the limit of %d nodes and operands",
                OX_MAX_EXPANSION);
    uint64_t further = size * PASSES_ALLOWED;
    return 4 * size + (further < OX_MAX_EXPANSION ? further : OX_MAX_EXPANSION);
}

void ox_inline_root(ox_inliner *in) {
    inline_nodes(in, NULL, OX_ROOT);
}

void ox_inline_mark(ox_inliner *in) {
    const ox_graph *callee = in->callee;
    for (uint32_t i = 0; i < ox_body_at(callee, OX_ROOT)->inputs.count; i++)
        in->value_marks[ox_input_default(callee, i)] = OX_LIVE;
    for (uint32_t i = 0; i < in->options.wanted_count; i++)
        in->value_marks[in->options.wanted[i]] = OX_LIVE;
    ox_mark_live(callee, OX_ROOT, (ox_marks){in->value_marks, in->node_marks, 0, 0});
    for (ox_id id = 1; id < callee->nodes.count; id++) {
        const ox_node *node = ox_node_at(callee, id);
        if (node->schema->op == OX_OP_QuantizeLinear && node->input_count)
            in->value_marks[ox_node_inputs(callee, node)[0]] |= OX_IS_QUANTIZED;
    }
}

bool ox_inliner_init(ox_inliner *in) {
    const ox_graph *callee = in->callee;
    size_t values = callee->values.count;
    ox_error *error = &in->g->error;
    in->body = in->g->body;
    in->values = ox_zeroed(error, values, sizeof(ox_id));
    in->widened = (const ox_type **)ox_zeroed(error, callee->bodies.count > 2 ? values : 0, sizeof(void *));
    in->sizes = ox_zeroed(error, callee->syms.exprs.keys.count + (size_t)1, sizeof(ox_bound_size));
    in->attr_sets = ox_zeroed(error, callee->attr_sets.keys.count + (size_t)1, sizeof(ox_imported_attrs));
    in->node_marks = ox_zeroed(error, callee->nodes.count + values + callee->bodies.count, 1);
    if (error->status)
        return false;
    in->value_marks = in->node_marks + callee->nodes.count;
    in->open_calls = in->value_marks + values;
    in->work_left = allowed_work(in);
    return !error->status;
}

void ox_inliner_free(ox_inliner *in) {
    void *blocks[] = {in->values, (void *)in->widened, in->sizes, in->attr_sets, in->node_marks};
    for (uint32_t i = 0; i < OX_COUNT(blocks); i++)
        ox_free(blocks[i]);
}

static ox_results call(ox_inliner *in, ox_bytes name, const ox_operand *arguments) {
    ox_graph *g = in->g;
    g->scope = in->scope = in->last_scope_here = ox_inner_scope(g, name);
    ox_inline_arguments(in, arguments);
    ox_results results = ox_inline_nodes(in, NULL, OX_ROOT);
    for (uint32_t i = 0; i < results.count; i++)
        if (!results.ids[i])
            ox_fail(&g->error, OX_E_MODEL, "its output %u is an input that a function was not given", i);
    ox_inline_used_sizes(in, NULL);
    if (in->options.wanted && !g->error.status)
        return (ox_results){import_values(in, in->options.wanted, in->options.wanted_count),
                            in->options.wanted_count};
    return results;
}

ox_results ox_inline(ox_graph *g, ox_graph *callee, const ox_operand *arguments, ox_inline_options options) {
    ox_bytes name = ox_graph_string(callee, callee->name);
    if (!name.size || name.size > LONGEST_NAME || strlen(name.data) != name.size)
        name = (ox_bytes){"model", strlen("model")};
    ox_error *error = &g->error;
    ox_inliner in = {.g = g, .callee = callee, .options = options};
    ox_id outer_scope = g->scope;
    ox_id first_value = g->values.count;
    ox_results results = {0};
    if (ox_inliner_init(&in)) {
        ox_inline_mark(&in);
        results = call(&in, name, arguments);
    }
    g->scope = outer_scope;
    ox_inliner_free(&in);
    if (!error->status)
        return results;
    ox_return_borrowed_names(g, first_value);
    ox_error_prefix(error, "calling '%s'", name.data);
    return (ox_results){0};
}
