// Reading memory that is someone else's. Another thread may unmap it meanwhile, and a mapped file may have
// been cut short; neither torch nor the system offers a way to hold it.
#ifndef OX_PY_FAULT_H
#define OX_PY_FAULT_H

#include "py/module.h"

// Calls `read` on about `size` bytes, without the GIL if that is long. If the memory is gone, this leaves
// `read` and returns false. So `read` must take no lock, allocate nothing, and touch no Python object.
bool oxpy_try_reading(void (*read)(void *context), void *context, size_t size);

#endif
