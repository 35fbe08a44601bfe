#include "base/memory.h"

#include <string.h>

// Chunks double up to a size that fills the gaps between vectors. A large arena goes on in huge pages.
enum { FIRST_CHUNK = 4096, USUAL_CHUNK = 64 << 10, LARGE_ARENA = 2 * OX_HUGE_PAGE, HEADERS = 64 };

enum { LARGEST_QUADRUPLED = 256 << 10 };

enum { CACHE_LINE = 64, AHEAD = 2048 };

struct ox_chunk {
    struct ox_chunk *previous;
    size_t size, total; // the second with all before it
    char data[];
};

#ifdef OX_DEBUG
#define CHUNK_SIZE(usual, needed) ((void)(usual), (needed))
#else
#define CHUNK_SIZE(usual, needed) ((usual) > (needed) ? (usual) : ((needed) + 7) & ~(size_t)7)
#endif

bool ox_vec_grow(ox_error *error, void *vec, size_t extra, size_t item_size) {
    OX_VEC(void) header;
    memcpy(&header, vec, sizeof header);
    if (extra > INT32_MAX - header.count)
        return ox_fail(error, OX_E_TRACE, "more than %d items of one kind in a graph", INT32_MAX);
    // Each move touches new pages, while room that stays unused touches none. So a small vector grows faster.
    size_t factor = header.capacity * item_size <= LARGEST_QUADRUPLED ? 4 : 2;
    size_t capacity = header.capacity ? header.capacity * factor : 16;
    if (capacity < header.count + extra)
        capacity = header.count + extra;
    header.capacity = capacity > INT32_MAX ? INT32_MAX : (uint32_t)capacity;
    header.items = ox_resize(error, header.items, header.capacity * item_size);
    if (!header.items)
        return false;
    memcpy(vec, &header, sizeof header);
    return true;
}

void *ox_arena_grow(ox_arena *arena, size_t size) {
    if (size > SIZE_MAX / 2) {
        ox_fail_memory(arena->error);
        return NULL;
    }
    size_t total = arena->chunk ? arena->chunk->total : FIRST_CHUNK;
    size_t usual = total < USUAL_CHUNK ? total : total < LARGE_ARENA ? USUAL_CHUNK : OX_HUGE_PAGE;
    if (total > USUAL_CHUNK)
        ox_expect_growth();
    size_t room = CHUNK_SIZE(usual - HEADERS, size);
    struct ox_chunk *chunk = ox_resize(arena->error, NULL, sizeof *chunk + room);
    if (!chunk)
        return NULL;
    chunk->previous = arena->chunk;
    chunk->size = room;
    chunk->total = total + room + HEADERS;
    arena->chunk = chunk;
    arena->end = chunk->data + room;
    arena->next = room == size ? arena->end : chunk->data + ((size + 7) & ~(size_t)7);
    return chunk->data;
}

void *ox_arena_copy(ox_arena *arena, const void *data, size_t size) {
    char *copy = ox_arena_alloc(arena, size + 1);
    if (copy) {
        if (size)
            memcpy(copy, data, size);
        copy[size] = '\0';
    }
    return copy;
}

void *ox_arena_stow(ox_arena *arena, const void *data, size_t size) {
    if (!size || size >= (uintptr_t)arena->end - (uintptr_t)arena->next)
        return ox_arena_copy(arena, data, size);
    arena->end -= (size + 7) & ~(size_t)7;
    memcpy(arena->end, data, size);
    size_t room = (size_t)(arena->end - arena->next);
    for (size_t ahead = size < AHEAD ? AHEAD - size : 0; ahead < AHEAD && ahead < room; ahead += CACHE_LINE)
        OX_PREFETCH(arena->end - ahead); // the processor does not foresee a walk downwards in jumps
    return arena->end;
}

void ox_arena_drop_chunks(ox_arena *arena, ox_arena_mark mark) {
    while (arena->chunk != mark.chunk) {
        struct ox_chunk *previous = arena->chunk->previous;
        ox_free(arena->chunk);
        arena->chunk = previous;
    }
    arena->next = mark.next;
    arena->end = mark.chunk ? mark.chunk->data + mark.chunk->size : NULL;
}

void ox_arena_free(ox_arena *arena) {
    ox_arena_drop_chunks(arena, (ox_arena_mark){NULL, NULL});
}
