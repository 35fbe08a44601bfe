// Functions that pick each element from one of several tensors.
#include "tensor/checks.h"
#include "tensor/masks.h"

ox_id ox_tensor_clamp(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    bool has_min = ox_tensor_given(&args[1]);
    bool has_max = ox_tensor_given(&args[2]);
    // With a bound left out, Clip would make an infinity finite.
    if (has_min != has_max)
        return ox_tensor_arithmetic(g, has_min ? OX_OP_Max : OX_OP_Min,
                                    (ox_operand[]){args[0], args[2 - has_min]});
    if (!has_min)
        return ox_fail(&g->error, OX_E_ARGUMENT, "it needs `min`, `max` or both");
    ox_operand all[3];
    ox_dtype dtype = ox_tensor_operands(g, args, 3, all);
    ox_dtype working = ox_tensor_working_dtype(g, OX_OP_Clip, dtype);
    ox_id values[3];
    for (int i = 0; i < 3; i++)
        values[i] = ox_tensor_cast(g, ox_tensor_as(g, &all[i], dtype), working);
    bool are_scalars = ox_type_of(g, values[1])->rank == 0 && ox_type_of(g, values[2])->rank == 0;
    OX_BECAUSE(extremes_skip_nan);
    are_scalars &= !ox_tensor_may_be_nan(g, values[1]) && !ox_tensor_may_be_nan(g, values[2]);
    ox_id result =
        are_scalars
            ? OX_EMIT(g, Clip, ox_arg(values[0]), ox_arg(values[1]), ox_arg(values[2]))
            : ox_tensor_apply(g, OX_OP_Min, ox_tensor_apply(g, OX_OP_Max, values[0], values[1]), values[2]);
    return ox_tensor_cast(g, result, dtype);
}

static ox_id choose(ox_graph *g, const ox_operand *condition, const ox_operand *pair, ox_dtype dtype) {
    ox_id mask = ox_operand_value(g, condition, OX_UNDEFINED);
    ox_dtype working = ox_tensor_working_dtype(g, OX_OP_Where, dtype);
    if (ox_type_of(g, mask)->dtype != OX_BOOL && ox_type_of(g, mask)->dtype != OX_UINT8)
        return ox_fail(&g->error, OX_E_DTYPE, "the condition must be a bool tensor");
    mask = ox_tensor_cast(g, mask, OX_BOOL);
    ox_proof truth = ox_mask_truth(g, mask);
    if (truth != OX_MAYBE) {
        ox_id kept = ox_tensor_as(g, &pair[truth == OX_NO], dtype);
        kept = ox_mask_broadcast(g, kept, ox_tensor_as(g, &pair[truth == OX_YES], dtype));
        if (kept && (kept = ox_mask_broadcast(g, kept, mask)))
            return kept;
    }
    ox_id chosen = ox_tensor_cast(g, ox_tensor_as(g, &pair[0], dtype), working);
    ox_id other = ox_tensor_cast(g, ox_tensor_as(g, &pair[1], dtype), working);
    return ox_tensor_cast(g, ox_tensor_node(g, OX_OP_Where, (ox_id[]){mask, chosen, other}, 3), dtype);
}

ox_id ox_tensor_where(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, args + 1, 2, pair);
    return choose(g, &args[0], pair, dtype);
}

ox_id ox_tensor_masked_fill(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_operand pair[] = {args[2], args[0]};
    ox_dtype dtype = ox_tensor_operands(g, &args[0], 1, &pair[1]);
    return choose(g, &args[1], pair, dtype);
}
