// Matrix products.
#include "infer/rule.h"

static bool have_ranks(ox_rule *r, uint32_t left, uint32_t right) {
    bool has_left_rank = ox_in_rank(r, left, 1, OX_MAX_RANK);
    return ox_in_rank(r, right, 1, OX_MAX_RANK) && has_left_rank;
}

static void multiply(ox_rule *r, const ox_type *a, const ox_type *b) {
    ox_agree(r, ox_dim(a, -1), ox_dim(b, b->rank == 1 ? 0 : -2), "the inner sizes");
    ox_shape shape;
    shape.rank = 0;
    ox_shape_append(r, &shape, a->rank - 2, a->dims);
    ox_shape_broadcast(r, &shape, b->rank > 2 ? b->rank - 2 : 0, b->dims);
    if (a->rank > 1)
        ox_shape_append(r, &shape, 1, &a->dims[a->rank - 2]);
    if (b->rank > 1)
        ox_shape_append(r, &shape, 1, &b->dims[b->rank - 1]);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_matmul, MatMul, MatMulInteger, QLinearMatMul) {
    uint32_t right = r->op == OX_OP_QLinearMatMul ? 3 : 1;
    if (have_ranks(r, 0, right))
        multiply(r, ox_in(r, 0), ox_in(r, right));
}

OX_RULE(ox_rule_ms_matmul_integer16, MsMatMulInteger16) {
    ox_dtype a = ox_in(r, 0)->dtype;
    ox_dtype b = ox_in(r, 1)->dtype;
    if (a && b)
        ox_set_dtype(r, 0, a == OX_UINT16 && b == OX_UINT16 ? OX_UINT32 : OX_INT32);
    ox_rule_matmul(r);
}

// These have the matrix as plain bytes, and its shape beside it.
OX_RULE(ox_rule_ms_matmul_4_bits, MsMatMulBnb4, MsMatMulFpQ4) {
    ox_sym sizes[] = {ox_int_from(r, "K", 0, 0), ox_int_from(r, "N", 0, 0)};
    bool flips = !ox_int(r, "transB", 1);
    ox_list list = r->op == OX_OP_MsMatMulBnb4 ? (ox_list){2, sizes} : ox_list_of(r, NULL, 2);
    ox_sym dims[] = {ox_list_item(list, flips), ox_list_item(list, !flips)};
    if (ox_in_rank(r, 0, 1, OX_MAX_RANK) && list.count == 2)
        multiply(r, ox_in(r, 0), ox_type_tensor(r->g, OX_UNDEFINED, 2, dims));
}

OX_RULE(ox_rule_ms_matmul_to_float, MsDynamicQuantizeMatMul, MsMatMulIntegerToFloat) {
    if (ox_in(r, 1)->rank > 1)
        ox_expect(r, r->op == OX_OP_MsDynamicQuantizeMatMul ? 4 : 6, OX_DIMS(ox_dim(ox_in(r, 1), -1)));
    ox_rule_matmul(r);
}

// An operand as it is multiplied. `moves_first` takes [rows, batch..., columns] to [batch..., rows, columns].
static const ox_type *transposed(ox_rule *r, uint32_t input, bool moves_first, bool swaps_last) {
    const ox_type *x = ox_in(r, input);
    if (x->rank < 2 + moves_first) {
        ox_in_rank(r, input, moves_first ? 3 : 1, OX_MAX_RANK);
        return x;
    }
    ox_shape shape;
    ox_shape_of(&shape, x);
    int rows = moves_first ? 0 : x->rank - 2;
    ox_shape_remove(&shape, rows);
    ox_shape_insert(r, &shape, x->rank - 2 + swaps_last, x->dims[rows]);
    return ox_type_tensor(r->g, x->dtype, shape.rank, shape.dims);
}

OX_RULE(ox_rule_ms_fused_matmul, MsFusedMatMul, MsFusedMatMulActivation, MsSparseToDenseMatMul,
        MsTransposeMatMul) {
    if (!have_ranks(r, 0, 1))
        return;
    const ox_type *a = transposed(r, 0, ox_int(r, "transBatchA", 0), ox_int(r, "transA", 0));
    const ox_type *b = transposed(r, 1, ox_int(r, "transBatchB", 0), ox_int(r, "transB", 0));
    if (!ox_failed(r))
        multiply(r, a, b);
}

OX_RULE(ox_rule_gemm, Gemm, MsFusedGemm, MsQGemm) {
    uint32_t step = r->op == OX_OP_MsQGemm ? 3 : 1; // past a scale and a zero point
    if (step > 1 && !ox_has(r, 8))
        ox_set_dtype(r, 0, OX_FLOAT32);
    else if (step > 1)
        ox_set_dtype(r, 0, ox_in(r, 8)->dtype);
    const ox_sym *b = ox_in_dims(r, step, 2);
    bool flips_b = ox_int(r, "transB", 0);
    ox_shape shape;
    if (r->since < 29)
        ox_shape_from_list(r, &shape, (ox_list){2, ox_in_dims(r, 0, 2)});
    else if (ox_in_rank(r, 0, 1, OX_MAX_RANK))
        ox_shape_of(&shape, ox_in(r, 0));
    else
        return;
    int inner = shape.rank - (shape.rank > 1 && ox_int(r, "transA", 0) ? 2 : 1);
    ox_agree(r, shape.dims[inner], b[flips_b], "the inner sizes");
    ox_shape_remove(&shape, inner);
    ox_shape_append(r, &shape, 1, &b[!flips_b]);
    ox_expect_broadcast(r, 2 * step, shape.rank, shape.dims);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_det, Det) {
    const ox_type *x = ox_in(r, 0);
    if (!ox_in_rank(r, 0, 2, OX_MAX_RANK))
        return;
    ox_agree(r, ox_dim(x, -2), ox_dim(x, -1), "the rows and columns");
    ox_give(r, 0, x->rank - 2, x->dims);
}

OX_RULE(ox_rule_grouped_matmul, GroupedMatMul) {
    const ox_sym *tokens = ox_in_dims(r, 0, 2);
    const ox_sym *weights = ox_in_dims(r, 1, 3);
    const ox_sym *choices = ox_in_dims(r, 2, 2);
    bool flips = ox_int(r, "transB", 0);
    ox_agree(r, tokens[1], weights[1 + flips], "the inner sizes");
    ox_expect(r, 3, OX_DIMS(weights[0], weights[2 - flips]));
    ox_give(r, 0,
            OX_DIMS(ox_agree(r, tokens[0], choices[0], "the row counts"), choices[1], weights[2 - flips]));
}

// A row for each column of the result, or all rows in one vector.
static void expect_rows(ox_rule *r, uint32_t input, ox_sym columns, ox_sym length) {
    if (ox_in(r, input)->rank == 1)
        ox_expect(r, input, OX_DIMS(ox_times(r, columns, length)));
    else
        ox_expect(r, input, OX_DIMS(columns, length));
}

static void check_packed_weights(ox_rule *r, ox_sym columns) {
    int64_t bits = ox_int_from(r, "bits", 4, 2);
    int64_t block = ox_int_from(r, "block_size", 16, 16);
    if (bits > 8 || block & (block - 1))
        ox_refuse_as(r, OX_E_VALUE, "'bits' must be at most 8, and 'block_size' a power of 2");
    if (ox_failed(r) || ox_int(r, "weight_prepacked", 0))
        return;
    ox_sym blocks = ox_ceil_over(r, ox_int_from(r, "K", 0, 0), block);
    ox_sym packed[] = {columns, blocks, block / 8 * bits};
    bool may_be_empty = false; // which stands for weights that are left out, and then the rest is not read
    for (int i = 0; i < 3; i++) {
        ox_sym size = ox_dim(ox_in(r, 1), i);
        packed[i] = size == 0 ? 0 : packed[i];
        may_be_empty |= !ox_differ(r->g, size, 0);
    }
    ox_expect(r, 1, 3, packed);
    if (may_be_empty)
        return;
    expect_rows(r, 2, columns, blocks);
    if (ox_in(r, 3)->dtype)
        expect_rows(r, 3, columns,
                    ox_in(r, 3)->dtype == OX_UINT8 ? ox_ceil_over(r, ox_times(r, blocks, bits), 8) : blocks);
}

OX_RULE(ox_rule_ms_matmul_n_bits, MsMatMulNBits) {
    ox_sym columns = ox_int_from(r, "N", 0, 0);
    check_packed_weights(r, columns);
    ox_expect(r, 5, 1, &columns);
    if (!ox_in_rank(r, 0, 1, OX_MAX_RANK))
        return;
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    ox_agree(r, shape.dims[shape.rank - 1], ox_int_from(r, "K", 0, 0), "the input's last size and 'K'");
    shape.dims[shape.rank - 1] = columns;
    ox_give_shape(r, 0, &shape);
}
