// Checks a node against its signature: arity, type constraints, and attributes that name one of a few modes.
#include "infer/rule.h"

static bool check_arity(ox_rule *r) {
    const ox_schema *schema = r->call->schema;
    if (r->input_count && !ox_formal_at(schema->inputs, schema->input_count, r->input_count - 1))
        return ox_refuse_as(r, OX_E_ARGUMENT, "takes at most %u inputs, not %u", schema->input_count,
                            r->input_count);
    for (uint32_t i = 0; i < r->input_count || i < schema->min_inputs; i++)
        if (!ox_has(r, i) && !(ox_formal_at(schema->inputs, schema->input_count, i)->flags & OX_OPTIONAL))
            return ox_refuse_as(r, OX_E_ARGUMENT, "the input '%s' is required", ox_input_name(r, i));
    uint32_t fewest = schema->min_outputs ? schema->min_outputs : 1;
    if (r->output_count < fewest)
        return ox_refuse_as(r, OX_E_ARGUMENT, "has at least %u outputs, not %u", fewest, r->output_count);
    if (!ox_formal_at(schema->outputs, schema->output_count, r->output_count - 1))
        return ox_refuse_as(r, OX_E_ARGUMENT, "has at most %u outputs, not %u", schema->output_count,
                            r->output_count);
    return true;
}

bool ox_note_newer_types(ox_rule *r, bool is_output, uint32_t position, const ox_type *type) {
    const ox_schema *newest = r->op == OX_OP_COUNT ? r->call->schema : ox_schema_at(r->op, OX_NEWEST_OPSET);
    const ox_formal *formal = is_output ? ox_formal_at(newest->outputs, newest->output_count, position)
                                        : ox_formal_at(newest->inputs, newest->input_count, position);
    return ox_error_needs_newer_opset(&r->g->error,
                                      formal && ox_type_set_allows(&ox_type_sets[formal->types], type));
}

static OX_COLD bool refuse_type(ox_rule *r, const ox_formal *formal, const ox_type *type) {
    const ox_type_set *set = &ox_type_sets[formal->types];
    ox_text allowed = {.error = &r->g->error};
    for (int dtype = 1; dtype < OX_DTYPE_COUNT; dtype++)
        if (set->tensor >> dtype & 1)
            ox_text_format(&allowed, "%s%s", allowed.size ? ", " : "", ox_dtypes[dtype].name);
    if (!set->tensor)
        ox_text_add(&allowed, set->sequence ? "a sequence" : set->optional ? "an optional" : "a map");
    bool is_dtype = type->kind == OX_TYPE_TENSOR && set->tensor;
    return ox_refuse_as(r, OX_E_DTYPE, "'%s' cannot be %s (allowed: %s)", formal->name,
                        is_dtype ? ox_dtypes[type->dtype].name : ox_type_text(r->g, type),
                        ox_text_finish(&allowed, &r->g->scratch));
}

static bool check_types(ox_rule *r) {
    const ox_schema *schema = r->call->schema;
    for (uint32_t i = 0; i < r->input_count; i++) {
        const ox_formal *formal = ox_formal_at(schema->inputs, schema->input_count, i);
        const ox_type *type = ox_in(r, i);
        if (!ox_type_set_allows(&ox_type_sets[formal->types], type))
            return refuse_type(r, formal, type) || ox_note_newer_types(r, false, i, type);
        if (!formal->variable || formal->flags & OX_HETEROGENEOUS || type->element || !type->dtype)
            continue;
        uint16_t *bound = &r->dtypes[formal->variable];
        if (*bound && *bound != type->dtype)
            return ox_refuse_as(r, OX_E_DTYPE, "'%s' must be %s like the input before it, not %s",
                                formal->name, ox_dtypes[*bound].name, ox_dtypes[type->dtype].name);
        *bound = type->dtype;
    }
    return true;
}

bool ox_check_signature(ox_rule *r) {
    return check_arity(r) && check_types(r) && ox_check_modes(r);
}
