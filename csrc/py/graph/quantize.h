// Quantizing a graph, on Python's threads.
#ifndef OX_PY_QUANTIZE_H
#define OX_PY_QUANTIZE_H

#include "py/module.h"

extern PyMethodDef oxpy_quantize_functions[];

#endif
