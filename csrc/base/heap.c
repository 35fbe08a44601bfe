// The heap. malloc hands large blocks back to the system, and touching new pages takes longer than recording
// the nodes that fill them. So blocks of middling size come from a few slabs, which are kept for the next
// graph.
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

void ox_expect_growth(void) {}

#else

// A slab has a bit for each of its units that is in use.
enum { SLAB_COUNT = 16, UNIT_COUNT = 64, UNIT = OX_HUGE_PAGE / UNIT_COUNT, SMALLEST_IN_SLAB = UNIT / 2 };

typedef struct {
    _Atomic(char *) memory;
    _Atomic uint64_t used;
} slab;

typedef struct {
    _Alignas(max_align_t) size_t room;
    slab *home; // NULL for a block of its own
} header;

static slab slabs[SLAB_COUNT];
static _Atomic int first_huge = -1; // the search starts there, and new slabs are huge pages

void ox_expect_growth(void) {
    int unused = 0;
    while (unused < SLAB_COUNT && slabs[unused].memory)
        unused++;
    int none = -1;
    atomic_compare_exchange_strong(&first_huge, &none, unused);
}

static uint64_t unit_bits(size_t first, size_t count) {
    return UINT64_MAX >> (UNIT_COUNT - count) << first;
}

static char *memory_of(slab *self) {
    char *memory = self->memory;
    if (memory)
        return memory;
    char *fresh = first_huge < 0 ? malloc(OX_HUGE_PAGE) : ox_huge_page();
    if (atomic_compare_exchange_strong(&self->memory, &memory, fresh))
        return fresh;
    free(fresh); // another thread was first
    return memory;
}

static header *take_units(slab *self, size_t count) {
    char *memory = memory_of(self);
    uint64_t used = self->used;
    for (size_t first = 0; memory && first + count <= UNIT_COUNT; first++) {
        uint64_t wanted = unit_bits(first, count);
        if (!(used & wanted) && atomic_compare_exchange_strong(&self->used, &used, used | wanted)) {
            header *block = (header *)(memory + first * UNIT);
            *block = (header){count * UNIT - sizeof *block, self};
            return block;
        }
    }
    return NULL;
}

static header *own_block(void *memory, size_t room) {
    if (memory)
        *(header *)memory = (header){room, NULL};
    return memory;
}

// NULL if malloc serves as well.
static header *take_middling(size_t size) {
    if (size < SMALLEST_IN_SLAB || size > OX_HUGE_PAGE - sizeof(header))
        return NULL;
    size_t count = (size + sizeof(header) + UNIT - 1) / UNIT;
    int first = first_huge < 0 ? 0 : first_huge;
    header *block = NULL;
    for (int i = 0; !block && i < SLAB_COUNT; i++)
        block = take_units(&slabs[(first + i) % SLAB_COUNT], count);
    return block || count < UNIT_COUNT ? block : own_block(ox_huge_page(), OX_HUGE_PAGE - sizeof(header));
}

void ox_free(void *block) {
    header *head = block ? (header *)block - 1 : NULL;
    if (!head || !head->home) {
        free(head);
        return;
    }
    size_t first = (size_t)((char *)head - head->home->memory) / UNIT;
    atomic_fetch_and(&head->home->used, ~unit_bits(first, (head->room + sizeof *head) / UNIT));
}

static void *resize(void *block, size_t size) {
    header *old = block ? (header *)block - 1 : NULL;
    if (old && size <= old->room)
        return block;
    header *moved = take_middling(size);
    if (!moved && !(old && old->home)) {
        moved = own_block(realloc(old, sizeof *old + size), size);
        return moved ? moved + 1 : NULL;
    }
    if (!moved && !(moved = own_block(malloc(sizeof *moved + size), size)))
        return NULL;
    if (old)
        memcpy(moved + 1, block, old->room);
    ox_free(block);
    return moved + 1;
}

static void *zeroed(size_t size) {
    header *block = take_middling(size);
    if (block)
        return memset(block + 1, 0, size);
    block = own_block(calloc(sizeof *block + size, 1), size);
    return block ? block + 1 : NULL;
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
