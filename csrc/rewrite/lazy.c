#include "rewrite/lazy.h"

enum { BATCH_SIZE = 256 << 10 }; // stays in cache, and is worth a write

typedef struct {
    ox_source source;
    ox_source *inner;
    ox_row_transform transform;
    uint64_t row_count;
    uint64_t parameters[];
} lazy_source;

typedef struct {
    ox_sink sink;
    const lazy_source *self;
    ox_sink *next;
    char *in, *out;
    size_t batch, filled; // rows that the buffers hold, and bytes that wait in `in`
    uint64_t done;        // rows
} row_sink;

static bool pass_on(row_sink *s, const void *in, size_t count) {
    const ox_row_transform *transform = &s->self->transform;
    ox_rows rows = {in, s->out, s->done, count};
    s->done += count;
    return transform->compute(s->self->parameters, rows, s->sink.error) &&
           s->next->write(s->next, s->out, count * transform->out_size);
}

static bool take(ox_sink *sink, const void *data, size_t size) {
    row_sink *s = (row_sink *)sink;
    size_t row_size = s->self->transform.in_size;
    for (const char *next = data, *end = next + size; next < end;) {
        uint64_t rows_left = s->self->row_count - s->done;
        size_t count = rows_left < s->batch ? (size_t)rows_left : s->batch;
        size_t wanted = count * row_size - s->filled;
        size_t taken = (size_t)(end - next) < wanted ? (size_t)(end - next) : wanted;
        if (!count)
            return ox_fail(sink->error, OX_E_TRACE, "a weight's data is longer than declared");
        bool is_in_place = !s->filled && taken == wanted && (uintptr_t)next % sizeof(uint64_t) == 0;
        if (!is_in_place)
            memcpy(s->in + s->filled, next, taken);
        s->filled = taken == wanted ? 0 : s->filled + taken;
        if (taken == wanted && !pass_on(s, is_in_place ? next : s->in, count))
            return false;
        next += taken;
    }
    return true;
}

static bool stream(ox_source *source, ox_sink *sink) {
    const lazy_source *self = (lazy_source *)source;
    size_t in_size = self->transform.in_size;
    size_t out_size = self->transform.out_size;
    size_t widest = in_size > out_size ? in_size : out_size;
    size_t batch = widest < BATCH_SIZE ? BATCH_SIZE / widest : 1;
    row_sink s = {{take, sink->error, false},
                  self,
                  sink,
                  ox_resize(sink->error, NULL, batch * in_size),
                  ox_resize(sink->error, NULL, batch * out_size),
                  batch,
                  0,
                  0};
    bool ok = s.in && s.out && self->inner->stream(self->inner, &s.sink);
    ox_free(s.in);
    ox_free(s.out);
    return ok && (s.done == self->row_count ||
                  ox_fail(sink->error, OX_E_TRACE, "a weight's data is shorter than declared"));
}

static void destroy(ox_source *source) {
    ox_source_release(((lazy_source *)source)->inner);
    ox_free(source);
}

ox_data ox_lazy_data(ox_graph *g, const ox_data *from, const ox_row_transform *transform) {
    uint64_t row_count = from->size ? from->size / transform->in_size : 0;
    ox_data data = {.size = row_count * transform->out_size, .layout = from->layout};
    if (!from->source || !data.size) {
        void *out = ox_arena_alloc(&g->scratch, data.size);
        const void *in = ox_arena_copy(&g->scratch, from->bytes, data.size ? from->size : 0); // to align it
        if (!g->error.status &&
            (!data.size ||
             transform->compute(transform->parameters, (ox_rows){in, out, 0, (size_t)row_count}, &g->error)))
            data.bytes = out;
        return data;
    }
    lazy_source *self =
        g->error.status ? NULL : ox_resize(&g->error, NULL, sizeof *self + transform->parameters_size);
    if (!self)
        return data;
    *self = (lazy_source){{stream, destroy, 1, from->source->is_costly}, from->source, *transform, row_count};
    if (transform->parameters_size)
        memcpy(self->parameters, transform->parameters, transform->parameters_size);
    from->source->references++;
    data.source = &self->source;
    return data;
}
