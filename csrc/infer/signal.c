// Fourier transforms and their windows.
#include "infer/rule.h"

// For an input that onnx wants at rank 0.
static ox_sym positive_scalar(ox_rule *r, uint32_t input) {
    ox_in_dims(r, input, 0);
    ox_sym value = ox_list_item(ox_list_of(r, NULL, input), 0);
    if (ox_sym_is_below(r->syms, value, 1))
        ox_refuse_as(r, OX_E_VALUE, "'%s' must be positive", ox_input_name(r, input));
    return value;
}

static ox_sym half_spectrum(const ox_rule *r, ox_sym length) {
    return ox_plus(r, ox_over(r, length, 2), 1);
}

// The last axis holds a real number or a complex one. `wanted` is 1, 2 or OX_UNKNOWN.
static void check_components(ox_rule *r, ox_sym wanted) {
    ox_sym count = ox_dim(ox_in(r, 0), -1);
    if (ox_differ(r->g, count, 1) && ox_differ(r->g, count, 2))
        ox_refuse(r, "the last axis must have size 1 (real) or 2 (complex), not %s", ox_show(r, count));
    else if (ox_differ(r->g, count, wanted))
        ox_refuse(r, "this one-sided transform takes a %s input", wanted == 1 ? "real" : "complex");
}

OX_RULE(ox_rule_dft, DFT) {
    bool is_one_sided = ox_int(r, "onesided", 0);
    bool gives_reals = is_one_sided && ox_int(r, "inverse", 0);
    ox_sym length = positive_scalar(r, 1);
    ox_in_dims(r, 2, 0);
    ox_sym wanted = ox_has(r, 2) ? ox_in_scalar(r, 2) : ox_sym_of(ox_int(r, "axis", r->since < 20 ? 1 : -2));
    if (!ox_in_rank(r, 0, 2, OX_MAX_RANK))
        return;
    check_components(r, gives_reals ? 2 : is_one_sided ? 1 : OX_UNKNOWN);
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (ox_sym_is_const(wanted)) {
        int axis = ox_axis(r, wanted, shape.rank);
        if (axis == shape.rank - 1)
            ox_refuse_as(r, OX_E_INDEX, "'axis' cannot be the last one, which holds the components");
        if (!ox_has(r, 1))
            length = gives_reals ? ox_times(r, ox_minus(r, shape.dims[axis], 1), 2) : shape.dims[axis];
        shape.dims[axis] = is_one_sided && !gives_reals ? half_spectrum(r, length) : length;
    } else if (is_one_sided || ox_has(r, 1)) {
        ox_shape_from_list(r, &shape, (ox_list){shape.rank, NULL});
    }
    shape.dims[ox_axis(r, -1, shape.rank)] = gives_reals ? 1 : 2;
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_stft, STFT) {
    const ox_sym *signal = ox_in_dims(r, 0, 3);
    bool is_one_sided = ox_int(r, "onesided", 1);
    check_components(r, is_one_sided ? 1 : OX_UNKNOWN);
    ox_in_scalar(r, 1);
    ox_sym step = ox_list_item(ox_list_of(r, NULL, 1), 0);
    if (ox_sym_is_below(r->syms, step, 1))
        ox_refuse_as(r, OX_E_VALUE, "'frame_step' must be positive");
    ox_sym length =
        ox_agree(r, positive_scalar(r, 3), ox_in_dims(r, 2, 1)[0], "'frame_length' and the window's length");
    if (length == 0)
        ox_refuse(r, "the window cannot be empty");
    if (!ox_has(r, 2) && !ox_has(r, 3))
        length = signal[1];
    if (ox_exceeds(r, length, signal[1]))
        ox_refuse(r, "a frame of %s does not fit a signal of %s", ox_show(r, length), ox_show(r, signal[1]));
    ox_sym frames =
        ox_same(length, signal[1]) ? 1 : ox_plus(r, ox_over(r, ox_minus(r, signal[1], length), step), 1);
    ox_give(r, 0, OX_DIMS(signal[0], frames, is_one_sided ? half_spectrum(r, length) : length, 2));
}

OX_RULE(ox_rule_window, BlackmanWindow, HammingWindow, HannWindow) {
    ox_set_dtype_from(r, "output_datatype", OX_FLOAT32);
    ox_give(r, 0, OX_DIMS(positive_scalar(r, 0)));
}

OX_RULE(ox_rule_mel_weight_matrix, MelWeightMatrix) {
    ox_set_dtype_from(r, "output_datatype", OX_FLOAT32);
    ox_give(r, 0, OX_DIMS(half_spectrum(r, positive_scalar(r, 1)), positive_scalar(r, 0)));
}
