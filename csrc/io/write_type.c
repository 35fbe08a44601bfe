#include "io/writer.h"
#include "target/facts.h"

static bool is_size_of_no_input(const void *graph, ox_sym symbol) {
    const ox_id_vec *inputs = &ox_body_at(graph, OX_ROOT)->inputs;
    for (uint32_t i = 0; i < inputs->count; i++) {
        const ox_type *type = ox_type_of(graph, inputs->items[i]);
        for (int axis = 0; axis < type->rank; axis++)
            if (type->dims[axis] == symbol)
                return false;
    }
    return true;
}

static void put_shape(const ox_graph *g, const ox_type *type, bool omits_sizes, ox_text *out) {
    size_t shape = ox_wire_begin(out, OX_TYPE_SHAPE);
    for (int i = 0; i < type->rank; i++) {
        ox_sym size = type->dims[i];
        size_t dim = ox_wire_begin(out, OX_SHAPE_DIM);
        if (!ox_sym_is_const(size) && size != OX_UNKNOWN) {
            size_t text = ox_wire_begin(out, OX_DIM_PARAM);
            OX_BECAUSE(written_sizes_must_match); // it passes over these spellings
            ox_sym_print_for_file(&g->syms, size, out, is_size_of_no_input, g);
            ox_wire_end(out, text);
        } else if (size != OX_UNKNOWN && !omits_sizes) {
            ox_wire_integer(out, OX_DIM_VALUE, size);
        }
        ox_wire_end(out, dim);
    }
    ox_wire_end(out, shape);
}

ox_span ox_writer_encode_type(ox_writer *w, const ox_type *type, bool omits_sizes) {
    static const uint8_t fields[] = {
        [OX_TYPE_TENSOR] = OX_TYPE_OF_TENSOR,     [OX_TYPE_SPARSE] = OX_TYPE_OF_SPARSE_TENSOR,
        [OX_TYPE_SEQUENCE] = OX_TYPE_OF_SEQUENCE, [OX_TYPE_OPTIONAL] = OX_TYPE_OF_OPTIONAL,
        [OX_TYPE_MAP] = OX_TYPE_OF_MAP,
    };
    ox_text *out = &w->pieces;
    ox_span element = type->element ? ox_writer_type(w, type->element, omits_sizes) : (ox_span){0};
    // Reserving first keeps the element's bytes in place while they are copied after themselves.
    if ((type->element ? !element.size : !type->dtype) ||
        !ox_text_reserve(out, element.size + 4 * (size_t)OX_WIRE_HEADER))
        return (ox_span){0};
    ox_writer_needs_ir(w, ox_dtypes[type->dtype].ir_version);
    if (type->kind == OX_TYPE_OPTIONAL || type->kind == OX_TYPE_SPARSE)
        ox_writer_needs_ir(w, 8);
    size_t start = out->size;
    size_t contents = ox_wire_begin(out, fields[type->kind]);
    if (type->kind == OX_TYPE_MAP) {
        ox_wire_integer(out, OX_TYPE_KEY_TYPE, type->dtype);
        ox_wire_field(out, OX_TYPE_VALUE_TYPE, ox_writer_piece(w, element));
    } else if (type->element) {
        ox_wire_field(out, OX_TYPE_ELEM_TYPE, ox_writer_piece(w, element));
    } else {
        ox_wire_integer(out, OX_TYPE_ELEM_TYPE, type->dtype);
        if (type->rank != OX_NO_RANK)
            put_shape(w->g, type, omits_sizes, out);
    }
    ox_wire_end(out, contents);
    return ox_writer_end_piece(w, start);
}
