// Guards, for the lowerings that are written in Python.
#ifndef OX_PY_GUARD_H
#define OX_PY_GUARD_H

#include "py/module.h"

extern PyMethodDef oxpy_guard_functions[];

#endif
