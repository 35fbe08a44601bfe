// Casts, and elementwise ops that have a shorter form.
#include "rewrite/rule.h"

OX_REWRITE(cast_to_own_dtype, "Cast|CastLike(x, _)") {
    ox_dtype dtype = ox_dtype_of(g, OX_GOT(x));
    // A cast to an 8-bit float may saturate even one of its own infinities.
    return dtype && dtype == ox_dtype_of(g, m->root) && dtype != OX_FLOAT8E5M2 ? OX_GOT(x) : 0;
}

OX_REWRITE(cast_like_known_dtype, "CastLike(x, _)") {
    ox_dtype dtype = ox_dtype_of(g, m->root);
    return dtype && dtype <= OX_BFLOAT16 ? ox_cast(g, OX_GOT(x), dtype) : 0;
}

static bool is_plain_number(ox_dtype dtype) {
    return dtype && dtype <= OX_BFLOAT16 && ox_dtypes[dtype].category <= OX_IS_FLOAT;
}

static bool holds_all_of(ox_dtype wide, ox_dtype narrow) {
    const ox_dtype_traits *a = &ox_dtypes[wide];
    const ox_dtype_traits *b = &ox_dtypes[narrow];
    if (narrow == OX_BOOL || a->category < b->category)
        return narrow == OX_BOOL;
    if (b->category == OX_IS_FLOAT)
        return a->mantissa_bits >= b->mantissa_bits && a->bias >= b->bias;
    int digits = a->category == OX_IS_FLOAT ? a->mantissa_bits + 1 : a->bits - a->is_signed;
    return digits >= b->bits - b->is_signed && a->is_signed >= b->is_signed;
}

OX_REWRITE(cast_through_wider, "Cast(middle: Cast(x))") {
    ox_dtype from = ox_dtype_of(g, OX_GOT(x));
    ox_dtype middle = ox_dtype_of(g, OX_GOT(middle));
    ox_dtype to = ox_dtype_of(g, m->root);
    if (!is_plain_number(from) || !is_plain_number(middle) || !is_plain_number(to) ||
        !holds_all_of(middle, from))
        return 0;
    // An integer wraps into a narrower one, where a float need not.
    bool may_wrap = ox_dtype_is_float(middle) && ox_dtype_is_integer(from) && ox_dtype_is_integer(to) &&
                    !holds_all_of(to, from);
    bool may_mend_bytes = OX_TARGET(bool_bytes_misread) && from == OX_BOOL && to == OX_BOOL &&
                          ox_value_at(g, OX_GOT(x))->kind == OX_VALUE_INPUT;
    return may_wrap || may_mend_bytes ? 0 : ox_cast(g, OX_GOT(x), to);
}

// The inverse of a root neither overflows nor underflows.
OX_REWRITE(times_inverse_root, "Mul(x, inverse: (Reciprocal(root: Sqrt(_)) | Div(1, root: Sqrt(_))))") {
    return ox_is_read_once(m, OX_GOT(inverse)) && !ox_must_be_exact(m)
               ? OX_EMIT(g, Div, ox_arg(OX_GOT(x)), ox_arg(OX_GOT(root)))
               : 0;
}

OX_FAMILY(ox_clean_elementwise, .stages = OX_EVERY_STAGE,
          OX_RULES(&cast_to_own_dtype, &cast_like_known_dtype, &cast_through_wider, &times_inverse_root));
