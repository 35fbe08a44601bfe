// Turns literals into constants, and lists that hold sizes or tensors into the nodes that build them.
#include <math.h>

#include "trace/record.h"

static ox_dtype own_dtype(const ox_graph *g, const ox_operand *literal, ox_category category) {
    for (uint32_t i = 0; literal->kind == OX_ARG_LIST && i < literal->count; i++) {
        const ox_operand *item = &literal->items[i];
        ox_dtype dtype = own_dtype(g, item, category);
        if (dtype)
            return dtype;
    }
    ox_dtype dtype = literal->kind == OX_ARG_VALUE ? ox_type_of(g, literal->id)->dtype : literal->dtype;
    return ox_dtypes[dtype].category == category || category == OX_IS_NOTHING ? dtype : OX_UNDEFINED;
}

ox_dtype ox_literal_dtype(const ox_graph *g, const ox_operand *literal, uint32_t allowed) {
    static const uint8_t preferences[][6] = {
        [OX_IS_NOTHING] = {OX_FLOAT32, OX_INT64},
        [OX_IS_BOOL] = {OX_BOOL, OX_INT64, OX_FLOAT32},
        [OX_IS_INTEGER] = {OX_INT64, OX_INT32, OX_FLOAT32, OX_UINT8, OX_INT8},
        [OX_IS_FLOAT] = {OX_FLOAT32, OX_FLOAT64, OX_INT64},
        [OX_IS_COMPLEX] = {OX_COMPLEX64},
        [OX_IS_STRING] = {OX_STRING},
    };
    allowed &= ~1U;
    ox_category category = ox_operand_category(g, literal);
    ox_dtype own = own_dtype(g, literal, category);
    if (allowed >> own & 1)
        return own;
    for (const uint8_t *dtype = preferences[category]; *dtype; dtype++)
        if (allowed >> *dtype & 1)
            return *dtype;
    return allowed ? (ox_dtype)ox_trailing_zeros(allowed) : OX_UNDEFINED;
}

static bool as_real(const ox_operand *item, double *real) {
    switch (item->kind) {
    case OX_ARG_BOOL:
    case OX_ARG_INTEGER: *real = (double)item->integer; return true;
    case OX_ARG_UNSIGNED: *real = (double)(uint64_t)item->integer; return true;
    case OX_ARG_HUGE:
    case OX_ARG_REAL: *real = item->real; return true;
    default: return false;
    }
}

static bool integer_bits(const ox_operand *item, ox_dtype dtype, uint64_t *bits) {
    int64_t integer = item->integer;
    if (item->kind == OX_ARG_REAL && item->real == floor(item->real) && fabs(item->real) < 0x1p63)
        integer = (int64_t)item->real;
    else if (item->kind != OX_ARG_BOOL && item->kind != OX_ARG_INTEGER && item->kind != OX_ARG_UNSIGNED)
        return false;
    *bits = (uint64_t)integer;
    return item->kind == OX_ARG_UNSIGNED ? dtype == OX_UINT64 : ox_dtype_holds(dtype, integer);
}

static bool store_number(const ox_operand *item, ox_dtype dtype, void *data, size_t index) {
    uint64_t bits;
    double real;
    if (ox_dtypes[dtype].category == OX_IS_COMPLEX) {
        bool is_complex = item->kind == OX_ARG_COMPLEX;
        ox_operand first = is_complex ? ox_arg_real(item->parts[0]) : *item;
        ox_operand second = ox_arg_real(is_complex ? item->parts[1] : 0);
        ox_dtype part = dtype == OX_COMPLEX64 ? OX_FLOAT32 : OX_FLOAT64;
        return store_number(&first, part, data, 2 * index) &&
               store_number(&second, part, data, 2 * index + 1);
    }
    bool fits = ox_dtype_is_float(dtype) ? as_real(item, &real) && ox_float_encode(dtype, real, &bits)
                                         : integer_bits(item, dtype, &bits);
    if (fits)
        ox_element_store(dtype, data, index, bits);
    return fits;
}

static bool misfit(ox_graph *g, const ox_operand *item, ox_dtype dtype) {
    return ox_fail(&g->error, OX_E_DTYPE, "%s cannot be stored as %s", ox_operand_text(g, item),
                   ox_dtypes[dtype].name);
}

typedef struct {
    ox_graph *g;
    ox_dtype dtype;
    ox_shape shape;
    size_t stored;
    ox_text data;
} constant_builder;

static bool store_items(constant_builder *builder, const ox_operand *literal, int depth) {
    ox_graph *g = builder->g;
    bool is_list = ox_operand_is_list(literal);
    if (depth < builder->shape.rank ? !is_list || literal->count != builder->shape.dims[depth] : is_list)
        return ox_fail(&g->error, OX_E_SHAPE, "the rows of a nested list must have equal lengths");
    if (is_list) {
        for (uint32_t i = 0; i < literal->count; i++) {
            ox_operand item = ox_operand_item(literal, i);
            if (!store_items(builder, &item, depth + 1))
                return false;
        }
        return true;
    }
    if (builder->dtype == OX_STRING) {
        if (literal->kind != OX_ARG_STRING)
            return misfit(g, literal, OX_STRING);
        ox_data_append_string(&builder->data, literal->string, literal->count);
        return true;
    }
    static const char zeros[16];
    ox_text_append(&builder->data, zeros,
                   ox_dtype_bytes(builder->dtype, builder->stored + 1) - builder->data.size);
    return !g->error.status &&
           (store_number(literal, builder->dtype, builder->data.data, builder->stored++) ||
            misfit(g, literal, builder->dtype));
}

static ox_id constant(ox_graph *g, const ox_operand *literal, ox_dtype dtype) {
    uint64_t scalar[2] = {0};
    if (!ox_operand_is_list(literal) && dtype != OX_STRING && store_number(literal, dtype, scalar, 0))
        return ox_graph_constant(g, ox_type_tensor(g, dtype, 0, NULL), scalar, ox_dtype_bytes(dtype, 1));
    constant_builder builder = {.g = g, .dtype = dtype, .data.error = &g->error};
    ox_shape *shape = &builder.shape;
    for (ox_operand row = *literal; ox_operand_is_list(&row) && shape->rank < OX_MAX_RANK;) {
        shape->dims[shape->rank++] = row.count;
        row = row.count ? ox_operand_item(&row, 0) : ox_arg(0);
    }
    ox_id value = 0;
    if (store_items(&builder, literal, 0))
        value = ox_graph_constant(g, ox_type_tensor(g, dtype, shape->rank, shape->dims), builder.data.data,
                                  builder.data.size);
    ox_free(builder.data.data);
    return value;
}

static bool is_constant(const ox_operand *literal) {
    if (!ox_operand_is_list(literal))
        return literal->kind != OX_ARG_VALUE && literal->kind != OX_ARG_SYM;
    for (uint32_t i = 0; i < literal->count; i++) {
        ox_operand item = ox_operand_item(literal, i);
        if (!is_constant(&item))
            return false;
    }
    return true;
}

static ox_id size_value(ox_graph *g, const ox_operand *size, ox_dtype dtype, bool as_vector) {
    // Sizes are taken to fit in 32 bits, as runtimes and exporters take them.
    bool fits = ox_dtype_is_float(dtype) || (ox_dtype_is_integer(dtype) && ox_dtypes[dtype].bits >= 32) ||
                (dtype != OX_STRING && ox_dtypes[dtype].bits < 32 &&
                 ox_dtype_holds(dtype, ox_sym_lower(&g->syms, size->sym)) &&
                 ox_dtype_holds(dtype, ox_sym_upper(&g->syms, size->sym)));
    if (!fits)
        return misfit(g, size, dtype);
    return ox_cast(g, ox_sym_value(g, size->sym, as_vector), dtype);
}

// One item of a list that is built at run time, with a leading axis of size 1.
static ox_id row_value(ox_graph *g, const ox_operand *item, ox_dtype dtype) {
    if (item->kind == OX_ARG_SYM)
        return size_value(g, item, dtype, true);
    ox_id value = ox_operand_value(g, item, dtype);
    const ox_type *type = ox_type_of(g, value);
    bool widens = dtype == OX_INT64 && ox_dtype_is_integer(type->dtype) && type->dtype != OX_UINT64;
    if (type->dtype != dtype && !widens)
        return misfit(g, item, dtype);
    value = ox_cast(g, value, dtype);
    if (item->kind == OX_ARG_VALUE && type->rank == 1 && type->dims[0] == 1)
        return value;
    return OX_EMIT(g, Unsqueeze, ox_arg(value), ox_named("axes", ox_arg_int(0)));
}

static ox_id list_value(ox_graph *g, const ox_operand *list, ox_dtype dtype) {
    if (is_constant(list))
        return constant(g, list, dtype);
    ox_operand *parts = ox_arena_array(&g->scratch, ox_operand, list->count + 1);
    if (!parts)
        return 0;
    uint32_t part_count = 0;
    for (uint32_t i = 0; i < list->count;) {
        ox_operand item = ox_operand_item(list, i);
        ox_operand run =
            list->kind == OX_ARG_SYMS ? ox_arg_syms(list->syms + i, 0) : ox_arg_list(list->items + i, 0);
        for (; is_constant(&item) && i + ++run.count < list->count;)
            item = ox_operand_item(list, i + run.count);
        parts[part_count++] = ox_arg(run.count ? constant(g, &run, dtype) : row_value(g, &item, dtype));
        i += run.count ? run.count : 1;
    }
    if (part_count == 1)
        return parts[0].id;
    parts[part_count] = ox_named("axis", ox_arg_int(0));
    return ox_emit(g, OX_OP_Concat, parts, part_count + 1);
}

// Shapes and axes come up again and again, so their values are found by their contents alone.
static ox_id int64_vector(ox_graph *g, const ox_operand *list) {
    const ox_content *content = ox_content_of_syms(g, list->syms, list->count);
    if (!content)
        return list_value(g, list, OX_INT64);
    ox_id *known = ox_key_payload(content, ox_id);
    if (ox_value_is_reusable(g, *known))
        return *known;
    ox_sym count = list->count;
    *known = is_constant(list) ? ox_graph_constant(g, ox_type_tensor(g, OX_INT64, 1, &count), list->syms,
                                                   list->count * sizeof *list->syms)
                               : list_value(g, list, OX_INT64);
    return *known;
}

ox_id ox_operand_value(ox_graph *g, const ox_operand *operand, ox_dtype dtype) {
    if (operand->kind == OX_ARG_VALUE)
        return operand->id;
    if (operand->kind == OX_ARG_ABSENT || operand->kind > OX_ARG_LIST)
        return ox_fail(&g->error, OX_E_DTYPE, "expected a tensor, not %s", ox_operand_text(g, operand));
    if (!dtype)
        dtype = ox_literal_dtype(g, operand, UINT32_MAX);
    if (operand->kind == OX_ARG_SYMS && dtype == OX_INT64)
        return int64_vector(g, operand);
    if (operand->kind == OX_ARG_SYM)
        return size_value(g, operand, dtype, false);
    return ox_operand_is_list(operand) ? list_value(g, operand, dtype) : constant(g, operand, dtype);
}
