// The optimizers and Gradient, of ai.onnx.preview.training.
#include "infer/rule.h"

// After the rate and the step come the tensors, their gradients, and one or two lists of state.
// All but the gradients come out again.
OX_RULE(ox_rule_optimizer, Adagrad, Adam, Momentum) {
    uint32_t lists = r->op == OX_OP_Adam ? 4 : 3;
    uint32_t count = (r->input_count - 2) / lists;
    if (r->input_count != 2 + count * lists || r->output_count != count * (lists - 1)) {
        ox_refuse_as(r, OX_E_ARGUMENT, "takes %u inputs and gives %u outputs for each tensor", lists,
                     lists - 1);
        return;
    }
    for (uint32_t i = 0; i < r->output_count; i++)
        ox_give_type(r, i, ox_in(r, 2 + i + (i < count ? 0 : count)));
}

OX_RULE(ox_rule_gradient, Gradient) {
    for (uint32_t i = 0; i < r->output_count && i < ox_attr_length(r, "xs"); i++)
        if (ox_in(r, i)->kind == OX_TYPE_TENSOR)
            ox_give_type(r, i, ox_in(r, i));
}
