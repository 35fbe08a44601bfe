// Letting other threads run during long copies and hashes. Taking the GIL back can cost a switch interval, so
// it is given up once for several MiB of work, and never for what a small constant takes.
#ifndef OX_PY_GIL_H
#define OX_PY_GIL_H

#include "py/module.h"

enum { OXPY_PIECE_SIZE = 1 << 20 }; // stays in cache between being read and being written

// Called before `size` bytes are worked on. Returns NULL if the GIL is kept. Until it is taken back, touch
// no Python object and no graph, and so no error record that may be a graph's.
PyThreadState *oxpy_release_gil_for(size_t size);

static inline void oxpy_take_gil_back(PyThreadState *thread) {
    if (thread)
        PyEval_RestoreThread(thread);
}

// Writes memory that the caller keeps alive.
bool oxpy_stream_memory(const char *data, size_t size, ox_sink *sink);

#endif
