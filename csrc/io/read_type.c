#include "io/reader.h"

enum { DEEPEST_TYPE = 32 };

static ox_dtype known_dtype(int32_t number) {
    return number > 0 && number < OX_DTYPE_COUNT ? (ox_dtype)number : OX_UNDEFINED;
}

// Exporters write -1 for a size that varies.
static ox_sym read_dim(ox_graph *g, const Pb__TensorShapeProto__Dimension *dim) {
    ox_bytes name = ox_unpacked_bytes(dim->dim_param);
    if (dim->has_dim_value)
        return dim->dim_value < 0 ? OX_UNKNOWN : dim->dim_value;
    if (ox_bytes_equal(name, ox_wire_text("-1")) || memchr(name.data, '\0', name.size))
        return OX_UNKNOWN;
    return ox_sym_parse(&g->syms, name.data, name.size);
}

static const ox_type *read_tensor_type(ox_graph *g, const Pb__TypeProto__Tensor *tensor, bool is_sparse) {
    ox_shape shape;
    shape.rank =
        tensor->shape && tensor->shape->n_dim <= OX_MAX_RANK ? (int)tensor->shape->n_dim : OX_NO_RANK;
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = read_dim(g, tensor->shape->dim[i]);
    return (is_sparse ? ox_type_sparse : ox_type_tensor)(g, known_dtype(tensor->elem_type), shape.rank,
                                                         shape.dims);
}

static const ox_type *read_type(ox_graph *g, ox_bytes message, int depth) {
    if (depth > DEEPEST_TYPE)
        ox_fail(&g->error, OX_E_MODEL, "a type is nested past the depth limit of %d", DEEPEST_TYPE);
    const Pb__TypeProto *type = ox_unpack(g, &pb__type_proto__descriptor, message, ~0U);
    if (!type)
        return g->unknown_type;
    if (type->tensor_type || type->sparse_tensor_type)
        return read_tensor_type(g, type->tensor_type ? type->tensor_type : type->sparse_tensor_type,
                                !type->tensor_type);
    if (type->map_type)
        return ox_type_container(g, OX_TYPE_MAP, known_dtype(type->map_type->key_type),
                                 read_type(g, ox_unpacked_bytes(type->map_type->value_type), depth + 1));
    const Pb__TypeProto__Sequence *holder = type->sequence_type ? type->sequence_type : type->optional_type;
    if (!holder)
        return g->unknown_type;
    return ox_type_container(g, type->sequence_type ? OX_TYPE_SEQUENCE : OX_TYPE_OPTIONAL, OX_UNDEFINED,
                             read_type(g, ox_unpacked_bytes(holder->elem_type), depth + 1));
}

const ox_type *ox_read_type(ox_reader *r, ox_bytes message) {
    const void *key = ox_table_intern(&r->types, message.data, message.size);
    if (!key)
        return r->g->unknown_type;
    const ox_type **type = ox_key_payload(key, const ox_type *);
    if (!*type) {
        ox_arena_mark mark = ox_arena_position(&r->g->scratch);
        *type = read_type(r->g, message, 0);
        ox_arena_release(&r->g->scratch, mark);
    }
    return *type;
}
