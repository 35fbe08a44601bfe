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

static const char *size_text(ox_graph *g, ox_sym size) {
    OX_BECAUSE(written_sizes_must_match); // it passes over these spellings
    ox_text text = {.error = &g->error};
    ox_sym_print_for_file(&g->syms, size, &text, is_size_of_no_input, g);
    return ox_text_finish(&text, &g->scratch);
}

static void pack_tensor_type(ox_writer *w, const ox_type *type, bool omits_sizes, ox_text *out) {
    Pb__TensorShapeProto__Dimension dims[OX_MAX_RANK];
    Pb__TensorShapeProto__Dimension *pointers[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++) {
        ox_sym size = type->dims[i];
        dims[i] = (Pb__TensorShapeProto__Dimension)PB__TENSOR_SHAPE_PROTO__DIMENSION__INIT;
        pointers[i] = &dims[i];
        if (!ox_sym_is_const(size) && size != OX_UNKNOWN)
            OX_WIRE_SET(dims[i], dim_param, ox_wire_binary(ox_wire_text(size_text(w->g, size))));
        else if (size != OX_UNKNOWN && !omits_sizes)
            OX_WIRE_SET(dims[i], dim_value, size);
    }
    Pb__TensorShapeProto shape = PB__TENSOR_SHAPE_PROTO__INIT;
    shape.n_dim = type->rank < 0 ? 0 : (size_t)type->rank;
    shape.dim = pointers;
    Pb__TypeProto__Tensor tensor = PB__TYPE_PROTO__TENSOR__INIT;
    OX_WIRE_SET(tensor, elem_type, type->dtype);
    tensor.shape = type->rank == OX_NO_RANK ? NULL : &shape;
    Pb__TypeProto message = PB__TYPE_PROTO__INIT;
    *(type->kind == OX_TYPE_SPARSE ? &message.sparse_tensor_type : &message.tensor_type) = &tensor;
    ox_wire_pack(out, 0, &message.base);
}

static void pack_container_type(const ox_type *type, ox_bytes element, ox_text *out) {
    Pb__TypeProto message = PB__TYPE_PROTO__INIT;
    Pb__TypeProto__Sequence sequence = PB__TYPE_PROTO__SEQUENCE__INIT;
    Pb__TypeProto__Map map = PB__TYPE_PROTO__MAP__INIT;
    OX_WIRE_SET(sequence, elem_type, ox_wire_binary(element));
    OX_WIRE_SET(map, key_type, type->dtype);
    OX_WIRE_SET(map, value_type, ox_wire_binary(element));
    if (type->kind == OX_TYPE_MAP)
        message.map_type = &map;
    else
        *(type->kind == OX_TYPE_SEQUENCE ? &message.sequence_type : &message.optional_type) = &sequence;
    ox_wire_pack(out, 0, &message.base);
}

ox_span ox_writer_encode_type(ox_writer *w, const ox_type *type, bool omits_sizes) {
    ox_span element = type->element ? ox_writer_type(w, type->element, omits_sizes) : (ox_span){0};
    // Reserving first keeps the element's bytes in place while they are packed after themselves.
    if ((type->element ? !element.size : !type->dtype) ||
        !ox_text_reserve(&w->pieces, element.size + 4 * (size_t)OX_WIRE_HEADER))
        return (ox_span){0};
    ox_writer_needs_ir(w, ox_dtypes[type->dtype].ir_version);
    if (type->kind == OX_TYPE_OPTIONAL || type->kind == OX_TYPE_SPARSE)
        ox_writer_needs_ir(w, 8);
    size_t start = w->pieces.size;
    ox_arena_mark mark = ox_arena_position(&w->g->scratch);
    if (type->element)
        pack_container_type(type, ox_writer_piece(w, element), &w->pieces);
    else
        pack_tensor_type(w, type, omits_sizes, &w->pieces);
    ox_arena_release(&w->g->scratch, mark);
    return ox_writer_end_piece(w, start);
}
