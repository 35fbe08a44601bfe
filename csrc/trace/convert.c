#include "trace/convert.h"

static ox_operand attr_operand(ox_graph *g, const ox_attr *attr) {
    switch (attr->kind) {
    case OX_ATTR_INT: return ox_arg_int(attr->integer);
    case OX_ATTR_FLOAT: return ox_arg_real(attr->real);
    case OX_ATTR_TENSOR: return ox_arg(attr->id);
    case OX_ATTR_GRAPH: return ox_arg_body(attr->id);
    case OX_ATTR_TYPE: return (ox_operand){.kind = OX_ARG_TYPE, .type = attr->type};
    case OX_ATTR_STRING:
    case OX_ATTR_SPARSE_TENSOR:
        return (ox_operand){.kind = attr->kind == OX_ATTR_STRING ? OX_ARG_STRING : OX_ARG_SPARSE,
                            .count = attr->count,
                            .string = attr->string};
    default: break;
    }
    ox_operand *items = ox_arena_array(&g->scratch, ox_operand, attr->count);
    for (uint32_t i = 0; items && i < attr->count; i++)
        items[i] = attr->kind == OX_ATTR_INTS     ? ox_arg_int(attr->integers[i])
                   : attr->kind == OX_ATTR_FLOATS ? ox_arg_real(attr->reals[i])
                                                  : (ox_operand){.kind = OX_ARG_STRING,
                                                                 .count = (uint32_t)attr->strings[i].size,
                                                                 .string = attr->strings[i].data};
    return ox_arg_list(items, items ? attr->count : 0);
}

ox_results ox_convert(ox_graph *g, const ox_node_spec *spec, int version) {
    const ox_schema *from = spec->schema;
    if (from->domain[0] || from->flags & OX_SCHEMA_OPEN ||
        (from->since <= g->opset && g->opset <= from->until))
        return ox_append(g, spec);
    (void)version;
    const ox_schema *to = ox_trace_schema(g, from->op);
    uint32_t count = spec->input_count + ox_attrs_count(spec->attrs);
    ox_operand *operands = to ? ox_arena_array(&g->scratch, ox_operand, count) : NULL;
    if (!operands)
        return (ox_results){0};
    for (uint32_t i = 0; i < spec->input_count; i++)
        operands[i] = ox_arg(spec->inputs[i]);
    for (uint32_t i = spec->input_count; i < count; i++) {
        const ox_attr *attr = &spec->attrs[i - spec->input_count];
        operands[i] = ox_named(attr->name, attr_operand(g, attr));
    }
    return ox_call(g, to, operands, count, spec->output_count, spec->is_shared);
}
