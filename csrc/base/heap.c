// The heap. malloc hands large blocks back to the system, and touching new pages takes longer than recording
// the nodes that fill them. So a few blocks of each size, 16 MiB in all at most, are kept for the next graph.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#ifdef OX_DEBUG // the sanitizers must see each block as it is

long ox_allocations_until_failure;

static bool fails_now(void) {
    return ox_allocations_until_failure > 0 && --ox_allocations_until_failure == 0;
}

static void *resize(void *block, size_t size) {
    return fails_now() ? NULL : realloc(block, size ? size : 1);
}

static void *zeroed(size_t size) {
    return fails_now() ? NULL : calloc(size ? size : 1, 1);
}

void ox_free(void *block) {
    free(block);
}

#else

typedef struct {
    _Alignas(max_align_t) size_t room;
} header;

enum { SMALLEST_KEPT_BITS = 15, LARGEST_KEPT_BITS = 21, KEPT_OF_EACH = 4 };

static _Atomic(header *) kept[LARGEST_KEPT_BITS - SMALLEST_KEPT_BITS + 1][KEPT_OF_EACH];

// The largest are huge pages, which hold their header too.
static const size_t largest_room = OX_HUGE_PAGE - sizeof(header);

// The power of two that a block of this size is rounded up to if it is worth keeping; else 0.
static int kept_bits(size_t size) {
    int bits = size > 1 && size <= largest_room ? 64 - ox_leading_zeros(size - 1) : 0;
    return bits >= SMALLEST_KEPT_BITS ? bits : 0;
}

static size_t room_for(size_t size, int bits) {
    return bits == LARGEST_KEPT_BITS ? largest_room : bits ? (size_t)1 << bits : size;
}

static header *take_kept(int bits) {
    header *taken = NULL;
    for (int i = 0; bits && !taken && i < KEPT_OF_EACH; i++)
        taken = atomic_exchange(&kept[bits - SMALLEST_KEPT_BITS][i], NULL);
    return taken;
}

void ox_free(void *block) {
    header *spare = block ? (header *)block - 1 : NULL;
    int bits = spare ? kept_bits(spare->room) : 0;
    for (int i = 0; bits && spare && i < KEPT_OF_EACH; i++)
        spare = atomic_exchange(&kept[bits - SMALLEST_KEPT_BITS][i], spare);
    free(spare);
}

static void *with_room(header *block, size_t room) {
    if (!block)
        return NULL;
    block->room = room;
    return block + 1;
}

static void *resize(void *block, size_t size) {
    header *old = block ? (header *)block - 1 : NULL;
    if (old && size <= old->room)
        return block;
    int bits = kept_bits(size);
    size_t room = room_for(size, bits);
    header *taken = take_kept(bits);
    if (!taken && bits == LARGEST_KEPT_BITS)
        taken = ox_huge_page();
    if (!taken)
        return with_room(realloc(old, sizeof *old + room), room);
    if (old)
        memcpy(taken + 1, block, old->room);
    ox_free(block);
    return with_room(taken, room);
}

static void *zeroed(size_t size) {
    int bits = kept_bits(size);
    size_t room = room_for(size, bits);
    header *taken = take_kept(bits);
    return taken ? memset(taken + 1, 0, size) : with_room(calloc(sizeof *taken + room, 1), room);
}

#endif

void *ox_resize(ox_error *error, void *block, size_t size) {
    void *resized = size > SIZE_MAX / 2 ? NULL : resize(block, size);
    if (!resized)
        ox_fail_memory(error);
    return resized;
}

void *ox_zeroed(ox_error *error, size_t count, size_t item_size) {
    void *block = item_size && count > SIZE_MAX / 2 / item_size ? NULL : zeroed(count * item_size);
    if (!block)
        ox_fail_memory(error);
    return block;
}
