#include "infer/content.h"

#include <math.h>

bool ox_track(ox_rule *r, uint32_t output, ox_elements *elements) {
    const ox_type *type = output < r->output_count ? r->call->outputs[output].type : NULL;
    if (!type || type->rank == OX_NO_RANK || ox_failed(r))
        return false;
    ox_category category = ox_dtypes[type->dtype].category;
    elements->is_real = category == OX_IS_FLOAT;
    int64_t limit = elements->is_real ? OX_MAX_TRACKED_REALS : OX_MAX_TRACKED_INTEGERS;
    int64_t count = 1;
    for (int i = 0; i < type->rank; i++)
        if (type->dims[i] < 0 || type->dims[i] > limit || (count *= type->dims[i]) > limit)
            return false;
    elements->count = (uint32_t)count;
    return category != OX_IS_NOTHING && category <= OX_IS_FLOAT;
}

void ox_give_elements(ox_rule *r, uint32_t output, const ox_elements *elements) {
    bool tells = elements->is_real || elements->count == 0;
    for (uint32_t i = 0; i < elements->count && !tells; i++)
        tells = elements->syms[i] != OX_UNKNOWN;
    if (tells)
        r->call->outputs[output].content = elements->is_real
                                               ? ox_content_of_reals(r->g, elements->reals, elements->count)
                                               : ox_content_of_syms(r->g, elements->syms, elements->count);
}

void ox_pass_content(ox_rule *r) {
    const ox_content *content = ox_in_content(r, 0);
    ox_elements elements;
    if (content && ox_track(r, 0, &elements) && elements.count == content->count)
        r->call->outputs[0].content = content;
}

void ox_strides(const ox_type *type, int rank, int64_t *strides) {
    uint64_t stride = 1; // unsigned, since an empty tensor may have huge dims
    for (int i = 1; i <= rank; i++) {
        ox_sym dim = i <= type->rank ? type->dims[type->rank - i] : 1;
        strides[rank - i] = dim == 1 ? 0 : (int64_t)stride;
        stride *= (uint64_t)dim;
    }
}

int64_t ox_offset(const ox_type *shape, const int64_t *strides, int64_t index) {
    int64_t offset = 0;
    for (int i = shape->rank - 1; i >= 0; index /= shape->dims[i--])
        offset += index % shape->dims[i] * strides[i];
    return offset;
}

void ox_give_strided(ox_rule *r, uint32_t output, int64_t start, const int64_t *strides) {
    const ox_content *content = ox_in_content(r, 0);
    ox_elements elements;
    if (!content || !ox_track(r, output, &elements))
        return;
    for (uint32_t i = 0; i < elements.count; i++)
        elements.syms[i] = content->items[start + ox_offset(r->call->outputs[output].type, strides, i)].sym;
    ox_give_elements(r, output, &elements);
}

ox_sym ox_fit_integer(const ox_rule *r, ox_dtype dtype, ox_sym value) {
    // Sizes are taken to fit in 32 bits where a model says so.
    if (dtype == OX_INT64 || (dtype == OX_INT32 && !ox_sym_is_const(value)))
        return value;
    bool fits = ox_dtype_holds(dtype, ox_sym_lower(r->syms, value)) &&
                ox_dtype_holds(dtype, ox_sym_upper(r->syms, value));
    return fits ? value : OX_UNKNOWN;
}

bool ox_fit_real(ox_dtype dtype, double *value) {
    uint64_t bits;
    if (!isfinite(*value) || !ox_float_encode(dtype, *value, &bits))
        return false;
    double rounded = ox_float_decode(dtype, bits);
    // A runtime may keep a narrower float in float32 from one op to the next, and so not round it.
    bool is_certain = rounded == *value || ox_dtypes[dtype].bits >= 32;
    *value = rounded;
    return is_certain;
}
