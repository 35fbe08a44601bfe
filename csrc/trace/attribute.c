// Turns operands into attributes of the kind that a signature names.
#include <math.h>

#include "trace/operand.h"

static const char *const kind_names[] = {
    [0] = "a number, a string, a tensor, a graph or a list of one of those",
    [OX_ATTR_FLOAT] = "a float32",
    [OX_ATTR_INT] = "an int",
    [OX_ATTR_STRING] = "a string",
    [OX_ATTR_TENSOR] = "a constant tensor",
    [OX_ATTR_GRAPH] = "a callable",
    [OX_ATTR_FLOATS] = "a list of float32",
    [OX_ATTR_INTS] = "a list of ints",
    [OX_ATTR_STRINGS] = "a list of strings",
    [OX_ATTR_TENSORS] = "a list of constant tensors",
    [OX_ATTR_GRAPHS] = "a list of callables",
    [OX_ATTR_SPARSE_TENSOR] = "an onnx.SparseTensorProto",
    [OX_ATTR_SPARSE_TENSORS] = "a list of onnx.SparseTensorProto",
    [OX_ATTR_TYPE] = "a type",
    [OX_ATTR_TYPES] = "a list of types",
};

enum { LIST_OFFSET = OX_ATTR_FLOATS - OX_ATTR_FLOAT }; // from the kind of an item to that of its list

static ox_attr_kind apparent_kind(const ox_graph *g, const ox_operand *operand) {
    ox_category category = ox_operand_category(g, operand);
    bool is_list = ox_operand_is_list(operand);
    uint8_t kind = is_list && operand->count ? ox_operand_item(operand, 0).kind : operand->kind;
    if (kind == OX_ARG_TYPE || kind == OX_ARG_SPARSE)
        return kind == OX_ARG_TYPE ? OX_ATTR_TYPE : OX_ATTR_SPARSE_TENSOR;
    ox_attr_kind item_kind = kind == OX_ARG_VALUE       ? OX_ATTR_TENSOR
                             : kind == OX_ARG_BODY      ? OX_ATTR_GRAPH
                             : category == OX_IS_STRING ? OX_ATTR_STRING
                             : category == OX_IS_FLOAT  ? OX_ATTR_FLOAT
                                                        : OX_ATTR_INT;
    return item_kind + (is_list ? LIST_OFFSET : 0);
}

// The elements of an unnamed constant of rank 0 or 1 as a list; any other operand as it is.
static ox_operand unpacked(ox_graph *g, const ox_operand *operand) {
    const ox_value *value = ox_value_at(g, operand->kind == OX_ARG_VALUE ? operand->id : 0);
    ox_dtype dtype = value->type->dtype;
    if (value->kind != OX_VALUE_DATA || value->name || value->type->rank > 1 ||
        ox_dtypes[dtype].category == OX_IS_COMPLEX)
        return *operand;
    size_t count = (size_t)ox_type_size(g, value->type);
    const ox_data *data = ox_data_of(g, operand->id);
    ox_operand *items = count < INT32_MAX ? ox_arena_array(&g->scratch, ox_operand, count) : NULL;
    ox_memory_sink copy =
        ox_memory_sink_at(items ? ox_arena_alloc(&g->scratch, data->size) : NULL, &g->error);
    const char *bytes = copy.next;
    if (!items || !bytes || !ox_data_stream(data, &copy.sink))
        return *operand;
    for (size_t i = 0; i < count; i++) {
        if (dtype == OX_STRING) {
            ox_bytes string = ox_data_next_string(&bytes);
            items[i] =
                (ox_operand){.kind = OX_ARG_STRING, .count = (uint32_t)string.size, .string = string.data};
        } else if (ox_dtype_is_float(dtype)) {
            items[i] = ox_arg_real(ox_float_decode(dtype, ox_element_load(dtype, bytes, i)));
        } else {
            items[i] = ox_arg_int(ox_element_load_integer(dtype, bytes, i));
            if (dtype == OX_UINT64 && items[i].integer < 0)
                items[i].kind = OX_ARG_UNSIGNED;
        }
    }
    return ox_arg_list(items, count);
}

static bool set_float(const ox_operand *item, ox_attr *attr) {
    bool is_integer = item->kind == OX_ARG_INTEGER || item->kind == OX_ARG_BOOL;
    if (!is_integer && item->kind != OX_ARG_REAL && item->kind != OX_ARG_HUGE)
        return false;
    double real = is_integer ? (double)item->integer : item->real;
    attr->real = (float)real;
    return !isinf(attr->real) || isinf(real);
}

// Sets the field of `attr` for an item of a scalar kind; false if the item is something else.
static bool set_item(ox_graph *g, const ox_operand *item, ox_attr_kind kind, ox_attr *attr) {
    switch (kind) {
    case OX_ATTR_INT:
        attr->integer = item->integer;
        return item->kind == OX_ARG_INTEGER || item->kind == OX_ARG_BOOL;
    case OX_ATTR_FLOAT: return set_float(item, attr);
    case OX_ATTR_STRING:
    case OX_ATTR_SPARSE_TENSOR:
        attr->count = item->count;
        return item->kind == (kind == OX_ATTR_STRING ? OX_ARG_STRING : OX_ARG_SPARSE) &&
               (attr->string = ox_table_intern(&g->blobs, item->string, item->count));
    case OX_ATTR_TENSOR:
        attr->id = ox_operand_value(g, item, OX_UNDEFINED);
        return ox_value_at(g, attr->id)->kind == OX_VALUE_DATA;
    case OX_ATTR_GRAPH: attr->id = item->id; return item->kind == OX_ARG_BODY;
    case OX_ATTR_TYPE: attr->type = item->type; return item->kind == OX_ARG_TYPE;
    default: return false;
    }
}

static bool set_list(ox_graph *g, const ox_operand *list, ox_attr_kind item_kind, ox_attr *attr) {
    size_t item_size = item_kind == OX_ATTR_STRING ? sizeof(ox_bytes) : item_kind == OX_ATTR_INT ? 8 : 4;
    char *items = ox_arena_alloc(&g->scratch, item_size * list->count);
    if (!items)
        return false;
    for (uint32_t i = 0; i < list->count; i++) {
        ox_operand item = ox_operand_item(list, i);
        ox_attr scalar = {0};
        if (!set_item(g, &item, item_kind, &scalar))
            return false;
        if (item_kind == OX_ATTR_STRING)
            ((ox_bytes *)items)[i] = (ox_bytes){scalar.string, scalar.count};
        else if (item_kind == OX_ATTR_INT)
            ((int64_t *)items)[i] = scalar.integer;
        else
            memcpy(items + i * item_size, &scalar.id, sizeof scalar.id);
    }
    attr->count = list->count;
    attr->string = ox_table_intern(&g->blobs, items, item_size * list->count);
    return attr->string != NULL;
}

bool ox_operand_attr(ox_graph *g, const ox_operand *operand, const char *name, ox_attr_kind kind,
                     ox_attr *attr) {
    if (!kind && ox_operand_is_list(operand) && !operand->count)
        return ox_fail(&g->error, OX_E_DTYPE,
                       "the attribute '%s' is an empty list, which does not tell whether this op takes ints, "
                       "floats or strings there; leave it out",
                       name);
    *attr = (ox_attr){.name = name, .kind = kind ? kind : apparent_kind(g, operand)};
    bool is_list = attr->kind >= OX_ATTR_FLOATS && attr->kind <= OX_ATTR_GRAPHS;
    ox_attr_kind item_kind = attr->kind - (is_list ? LIST_OFFSET : 0);
    ox_operand given =
        operand->kind == OX_ARG_VALUE && item_kind <= OX_ATTR_STRING ? unpacked(g, operand) : *operand;
    if (is_list && !ox_operand_is_list(&given))
        given = ox_arg_list(operand, 1);
    else if (!is_list && item_kind <= OX_ATTR_STRING && ox_operand_is_list(&given) && given.count == 1)
        given = ox_operand_item(&given, 0);
    if (is_list ? set_list(g, &given, item_kind, attr) : set_item(g, &given, item_kind, attr))
        return true;
    return ox_fail(&g->error, OX_E_DTYPE, "the attribute '%s' must be %s, known while tracing, not %s", name,
                   kind_names[kind], ox_operand_text(g, operand));
}
