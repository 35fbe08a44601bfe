// Allocation: the heap, growable vectors and arenas. A failure is put on the error record.
#ifndef OX_BASE_MEMORY_H
#define OX_BASE_MEMORY_H

#include "base/error.h"

// An index into one of a graph's vectors or tables. Index 0 stands for "none" in all of them.
typedef uint32_t ox_id;

typedef struct {
    const char *data;
    size_t size;
} ox_bytes;

void *ox_resize(ox_error *error, void *block, size_t size);
void *ox_zeroed(ox_error *error, size_t count, size_t item_size);
void ox_free(void *block);

// A hint that megabytes will be needed, which makes huge pages worth their price from now on.
void ox_expect_growth(void);

#ifdef OX_DEBUG
// Counts down at each allocation, arena requests included; the one that reaches zero fails.
extern long ox_allocations_until_failure;
#endif

#define OX_VEC(type)              \
    struct {                      \
        type *items;              \
        uint32_t count, capacity; \
    }
typedef OX_VEC(ox_id) ox_id_vec;

OX_COLD bool ox_vec_grow(ox_error *error, void *vec, size_t extra, size_t item_size);

// Makes room for `extra` more items. This moves the items: pointers into the vector die.
#define ox_vec_reserve(error, vec, extra)                   \
    ((size_t)((vec)->capacity - (vec)->count) >= (extra) || \
     ox_vec_grow(error, vec, extra, sizeof(*(vec)->items)))
#define ox_vec_push(error, vec, ...) \
    (ox_vec_reserve(error, vec, 1) && ((vec)->items[(vec)->count] = __VA_ARGS__, (vec)->count += 1, true))

// Hands out 8-byte aligned blocks that never move and are freed together.
typedef struct {
    struct ox_chunk *chunk;
    char *next, *end;
    ox_error *error;
} ox_arena;

typedef struct {
    struct ox_chunk *chunk;
    char *next;
} ox_arena_mark;

void *ox_arena_grow(ox_arena *arena, size_t size);
void ox_arena_drop_chunks(ox_arena *arena, ox_arena_mark mark);
void ox_arena_free(ox_arena *arena);

static inline void *ox_arena_alloc(ox_arena *arena, size_t size) {
#ifndef OX_DEBUG // a debug build allocates each block alone, so that the sanitizers see its bounds
    if (size < (uintptr_t)arena->end - (uintptr_t)arena->next) {
        void *block = arena->next;
        arena->next += (size + 7) & ~(size_t)7;
        return block;
    }
#endif
    return ox_arena_grow(arena, size);
}
#define ox_arena_array(arena, type, count) ((type *)ox_arena_alloc(arena, sizeof(type) * (size_t)(count)))

// Returns a copy with a NUL after it.
void *ox_arena_copy(ox_arena *arena, const void *data, size_t size);

// A copy that lies apart from the other blocks, so that bulky data does not push those out of the cache. Only
// for an arena that is never released to a mark.
void *ox_arena_stow(ox_arena *arena, const void *data, size_t size);

static inline ox_arena_mark ox_arena_position(const ox_arena *arena) {
    return (ox_arena_mark){arena->chunk, arena->next};
}

// Frees all that was allocated after the mark.
static inline void ox_arena_release(ox_arena *arena, ox_arena_mark mark) {
    if (OX_UNLIKELY(arena->chunk != mark.chunk))
        ox_arena_drop_chunks(arena, mark);
    else
        arena->next = mark.next;
}

#endif
