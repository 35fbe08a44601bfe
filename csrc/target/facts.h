// What the programs that read our models lack, get wrong or decide, as named facts. Code that rests on one
// names it, so deleting its row of facts.def makes the compiler show all that can go. Python has
// `_core.FACTS`. What the specification itself demands is no fact.
#ifndef OX_TARGET_FACTS_H
#define OX_TARGET_FACTS_H

#include "schema/schema.h"

enum {
#define FACT(name, who, versions, sentence) OX_TARGET_##name = 1,
#include "target/facts.def"
#undef FACT
};

// A fact as a constant condition, and as a declaration for code that has no condition to put it in.
#define OX_TARGET(name) OX_TARGET_##name
#define OX_BECAUSE(name) _Static_assert(OX_TARGET_##name, #name)

// The dtypes that the op has kernels for, a bit for each.
uint32_t ox_target_kernels(ox_op op);

// Whether an elementwise op has a kernel for float32 but none for float64.
bool ox_target_lacks_float64(ox_op op);

#endif
