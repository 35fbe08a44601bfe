#include "py/graph/quantize.h"

#include "py/graph/derive.h"
#include "rewrite/quantize.h"

typedef struct {
    void (*work)(void *job, int thread);
    void *job;
    int number;
    PyThread_type_lock is_running;
} worker;

static void run_worker(void *context) {
    const worker *self = context;
    self->work(self->job, self->number);
    PyThread_release_lock(self->is_running);
}

static bool start(worker *self) {
    self->is_running = PyThread_allocate_lock();
    if (!self->is_running)
        return false;
    PyThread_acquire_lock(self->is_running, WAIT_LOCK);
    if (PyThread_start_new_thread(run_worker, self) == PYTHREAD_INVALID_THREAD_ID)
        run_worker(self);
    return true;
}

// The work touches no Python object. What no thread can be had for is done here.
static void run_threads(void (*work)(void *job, int thread), void *job, int count) {
    worker workers[OX_MOST_THREADS];
    for (int i = 1; i < count; i++) {
        workers[i] = (worker){work, job, i, NULL};
        if (!start(&workers[i]))
            work(job, i);
    }
    PyThreadState *thread = PyEval_SaveThread();
    work(job, 0);
    for (int i = 1; i < count; i++) {
        if (!workers[i].is_running)
            continue;
        PyThread_acquire_lock(workers[i].is_running, WAIT_LOCK);
        PyThread_release_lock(workers[i].is_running);
        PyThread_free_lock(workers[i].is_running);
    }
    PyEval_RestoreThread(thread);
}

// derive_quantized(source, bits, the block size or 0, the names of ops and scopes to keep, threads)
static PyObject *derive_quantized(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source;
    PyObject *keep;
    int bits;
    int block_size;
    int threads;
    oxpy_call call;
    ox_derivation d = {0};
    if (!PyArg_ParseTuple(args, "OiiOi", &source, &bits, &block_size, &keep, &threads) ||
        !oxpy_derive_begin(&call, source, &d))
        return NULL;
    threads = threads < 1 ? 1 : threads > OX_MOST_THREADS ? OX_MOST_THREADS : threads;
    ox_quantization quantization = {
        .bits = bits, .block_size = block_size, .threads = {run_threads, threads}};
    bool ok = oxpy_read_keep(call.g, keep, &quantization.keep) && ox_derive_quantized(&d, quantization);
    return oxpy_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef oxpy_quantize_functions[] = {
    {"derive_quantized", derive_quantized, METH_VARARGS, NULL},
    {0},
};
