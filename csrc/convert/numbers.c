// Arithmetic whose defaults or types changed, and quantization.
#include <float.h>

#include "convert/rules.h"

// As attributes, the bounds default to float32's limits. As inputs, to those of the input's dtype.
void ox_up_clip(ox_draft *d) {
    if (ox_draft_type(d, 0)->dtype == OX_FLOAT32)
        return;
    ox_draft_set(d, "min", ox_arg_real(ox_attrs_float(d->attrs, "min", -FLT_MAX)));
    ox_draft_set(d, "max", ox_arg_real(ox_attrs_float(d->attrs, "max", FLT_MAX)));
}

void ox_down_clip(ox_draft *d) {
    bool fits_attributes = ox_draft_type(d, 0)->dtype == OX_FLOAT32;
    for (uint32_t i = 1; i <= 2; i++)
        fits_attributes &= !d->inputs[i] || ox_draft_known(d, i);
    if (fits_attributes)
        return;
    // A bound that is left out still makes an infinity finite.
    ox_dtype dtype = ox_draft_type(d, 0)->dtype;
    double limit = dtype == OX_FLOAT16   ? 65504
                   : dtype == OX_FLOAT32 ? FLT_MAX
                   : dtype == OX_FLOAT64 ? DBL_MAX
                                         : 0;
    ox_id y = d->inputs[0];
    for (uint32_t i = 1; i <= 2; i++) {
        ox_id bound =
            d->inputs[i] || limit == 0 ? d->inputs[i] : ox_draft_number(d, i == 1 ? -limit : limit, y);
        if (bound)
            y = ox_draft_write(d, i == 1 ? OX_OP_Max : OX_OP_Min, OX_OPERANDS(ox_arg(y), ox_arg(bound)));
    }
    ox_draft_give(d, 0, y);
}

void ox_down_broadcast(ox_draft *d) {
    for (uint32_t i = 1; i < d->input_count; i++)
        if (ox_draft_type(d, i) != ox_draft_type(d, 0) || ox_draft_type(d, i)->rank == OX_NO_RANK)
            OX_REFUSE(d, "the inputs may differ in shape");
}

static bool is_like_first_input(const ox_draft *d, const ox_formal *formal) {
    return formal->variable == d->schema->inputs[0].variable && !(formal->flags & OX_HETEROGENEOUS);
}

// If the next version does not take the first input's dtype, computes in another and casts back.
static void compute_in(ox_draft *d, ox_dtype wider, const ox_schema *next) {
    const ox_schema *schema = d->schema;
    ox_dtype dtype = ox_draft_type(d, 0)->dtype;
    if (ox_type_set_allows(&ox_type_sets[next->inputs[0].types], ox_draft_type(d, 0)))
        return;
    for (uint32_t i = 0; i < d->input_count; i++)
        if (d->inputs[i] && is_like_first_input(d, ox_formal_at(schema->inputs, schema->input_count, i)))
            d->inputs[i] = ox_cast(d->g, d->inputs[i], wider);
    ox_results results = ox_draft_record(d);
    for (uint32_t i = 0; i < d->output_count; i++) {
        ox_id y = ox_result(results, i);
        // The largest of no booleans is false, and the lowest int32 is not.
        if (is_like_first_input(d, ox_formal_at(schema->outputs, schema->output_count, i)))
            y = dtype == OX_BOOL ? OX_WRITE(d, Greater, ox_arg(y), ox_arg_int(0)) : ox_cast(d->g, y, dtype);
        ox_draft_give(d, i, y);
    }
}

void ox_down_short_floats(ox_draft *d) {
    const ox_schema *schema = d->schema;
    ox_dtype dtype = ox_draft_type(d, 0)->dtype;
    bool applies = (dtype == OX_FLOAT16 || dtype == OX_BFLOAT16) && is_like_first_input(d, schema->inputs);
    // An output of a dtype of its own may take it from the input, or hold the input.
    for (uint32_t i = 0; applies && i < schema->output_count; i++)
        applies = !schema->outputs[i].variable || is_like_first_input(d, &schema->outputs[i]);
    if (applies)
        compute_in(d, OX_FLOAT32, schema - 1);
}

void ox_down_small_integers(ox_draft *d) {
    ox_dtype dtype = ox_draft_type(d, 0)->dtype;
    if (dtype == OX_BOOL || (ox_dtype_is_integer(dtype) && ox_dtypes[dtype].bits < 32))
        compute_in(d, OX_INT32, d->schema - 1);
}

void ox_up_integers_as_floats(ox_draft *d) {
    compute_in(d, d->schema->op == OX_OP_Erf ? OX_FLOAT32 : OX_FLOAT64, d->schema + 1);
}

// Before opset 28, floats have only the remainder with the dividend's sign.
void ox_down_mod(ox_draft *d) {
    if (ox_draft_int(d, "fmod", 0) || !ox_dtype_is_float(ox_draft_dtype(d, 0)))
        return;
    ox_id divisor = d->inputs[1];
    ox_draft_set(d, "fmod", ox_arg_int(1));
    ox_id rest = ox_result(ox_draft_record(d), 0);
    ox_id agreement = OX_COMBINE(d, Mul, rest, OX_APPLY(d, Sign, divisor));
    ox_id is_opposed = OX_WRITE(d, Less, ox_arg(agreement), ox_arg_int(0));
    ox_draft_give(
        d, 0,
        OX_WRITE(d, Where, ox_arg(is_opposed), ox_arg(OX_COMBINE(d, Add, rest, divisor)), ox_arg(rest)));
}

void ox_down_gemm_11(ox_draft *d) {
    if (!d->inputs[2])
        ox_draft_set_input(d, 2, ox_arg(ox_draft_number(d, 0, d->inputs[0])));
}

// From opset 29 on, A may have any rank, and with a `beta` of 0 even a NaN in C does not count.
void ox_down_gemm_29(ox_draft *d) {
    if (ox_draft_rank(d, 0) != 2)
        OX_REFUSE(d, "'A' is not a matrix");
    if (ox_attrs_float(d->attrs, "beta", 1) == 0)
        d->inputs[2] = 0;
}

// The only coefficients before opset 29, and not its defaults.
static const float HAMMING_ALPHA = 25.0F / 46, HAMMING_BETA = 21.0F / 46;

void ox_up_hamming(ox_draft *d) {
    ox_draft_set(d, "alpha", ox_arg_real(HAMMING_ALPHA));
    ox_draft_set(d, "beta", ox_arg_real(HAMMING_BETA));
}

void ox_down_hamming(ox_draft *d) {
    if (ox_attrs_float(d->attrs, "alpha", 0) != HAMMING_ALPHA ||
        ox_attrs_float(d->attrs, "beta", 0) != HAMMING_BETA)
        OX_REFUSE(d, "its coefficients are not 25/46 and 21/46");
    ox_draft_drop(d, "alpha");
    ox_draft_drop(d, "beta");
}

void ox_down_per_axis(ox_draft *d) {
    if (ox_type_size(d->g, ox_draft_type(d, 1)) != 1)
        OX_REFUSE(d, "there may be more than one scale");
    ox_draft_drop(d, "axis");
}

// In opsets 19 to 22, the input must have the scale's dtype.
void ox_up_quantize(ox_draft *d) {
    if (ox_draft_type(d, 0)->dtype == OX_INT32)
        d->inputs[0] = ox_cast(d->g, d->inputs[0], OX_FLOAT32);
}

// Before `output_dtype`, only a zero point could name the dtype.
void ox_down_quantize_21(ox_draft *d) {
    ox_dtype dtype = (ox_dtype)ox_draft_int(d, "output_dtype", OX_UNDEFINED);
    ox_draft_drop(d, "output_dtype");
    if (d->inputs[2] || dtype == OX_UNDEFINED || dtype == OX_UINT8)
        return;
    ox_id zeros = OX_WRITE(d, Expand, ox_arg_real(0), ox_arg(OX_APPLY(d, Shape, d->inputs[1])));
    ox_draft_set_input(d, 2, ox_arg(ox_cast(d->g, zeros, dtype)));
}

// Before opset 23, both ops compute in the scale's dtype.
void ox_down_quantize_23(ox_draft *d) {
    const char *name = d->schema->op == OX_OP_QuantizeLinear ? "precision" : "output_dtype";
    if (ox_draft_int(d, name, OX_UNDEFINED) == ox_draft_type(d, 1)->dtype)
        ox_draft_drop(d, name);
}
