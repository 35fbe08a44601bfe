#include "py/gil.h"

enum { MOST_WITH_GIL = 8 << 20 };

PyThreadState *oxpy_release_gil_for(size_t size) {
    static size_t since_release; // the GIL guards it
    if (size <= OXPY_LARGEST_COPIED || (since_release += size) < MOST_WITH_GIL)
        return NULL;
    since_release = 0;
    return PyEval_SaveThread();
}

bool oxpy_stream_memory(const char *data, size_t size, ox_sink *sink) {
    PyThreadState *thread = sink->is_pure ? oxpy_release_gil_for(size) : NULL;
    bool ok = true;
    for (size_t done = 0; ok && done < size; done += OXPY_PIECE_SIZE)
        ok = sink->write(sink, data + done, size - done < OXPY_PIECE_SIZE ? size - done : OXPY_PIECE_SIZE);
    oxpy_take_gil_back(thread);
    return ok;
}
