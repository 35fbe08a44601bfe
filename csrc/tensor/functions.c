#include "tensor/tensor.h"

#define FUNCTION(name, lower, variant, relation, required, ...) \
    {name, lower, variant, relation, required, {__VA_ARGS__}, NULL},
#define SPLIT(name, split, required, ...) {name, NULL, 0, OX_GIVES_PART, required, {__VA_ARGS__}, split},

const ox_tensor_function ox_tensor_functions[] = {
#include "tensor/functions.def"
    {0},
};
