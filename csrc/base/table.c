#include "base/table.h"

#include "base/hash.h"

struct ox_slot {
    uint32_t hash;
    ox_id id;
};

void ox_table_init(ox_table *table, ox_arena *arena, size_t payload_size) {
    *table = (ox_table){.arena = arena, .payload_size = (uint32_t)((payload_size + 7) & ~(size_t)7)};
}

void ox_table_free(ox_table *table) {
    ox_free(table->slots);
    ox_free((void *)table->keys.items);
}

// Keys are mostly a few words long, where this beats a call to memcmp.
static inline bool same_bytes(const char *a, const char *b, size_t size) {
    if (size < 8 || size > 128)
        return size == 0 || memcmp(a, b, size) == 0;
    uint64_t difference = ox_load_word(a + size - 8) ^ ox_load_word(b + size - 8);
    for (size_t i = 0; i + 8 < size; i += 8)
        difference |= ox_load_word(a + i) ^ ox_load_word(b + i);
    return difference == 0;
}

static inline const void *find(const ox_table *table, const void *key, size_t size, uint32_t hash) {
    if (!table->slots)
        return NULL;
    for (uint32_t i = hash & table->mask; table->slots[i].id; i = (i + 1) & table->mask) {
        if (table->slots[i].hash != hash)
            continue;
        const void *copy = ox_table_key(table, table->slots[i].id);
        if (ox_key_size(copy) == size && same_bytes(copy, key, size))
            return copy;
    }
    return NULL;
}

static void place(struct ox_slot *slots, uint32_t mask, struct ox_slot slot) {
    uint32_t i = slot.hash & mask;
    while (slots[i].id)
        i = (i + 1) & mask;
    slots[i] = slot;
}

bool ox_table_reserve(ox_table *table, size_t further) {
    size_t old_count = table->slots ? (size_t)table->mask + 1 : 0;
    size_t count = old_count ? old_count : 32;
    while (count / 2 <= table->keys.count + further)
        count *= 2;
    if (count == old_count)
        return true;
    struct ox_slot *slots = ox_zeroed(table->arena->error, count, sizeof *slots);
    if (!slots)
        return false;
    table->mask = (uint32_t)(count - 1);
    for (size_t i = 0; i < old_count; i++)
        if (table->slots[i].id)
            place(slots, table->mask, table->slots[i]);
    ox_free(table->slots);
    table->slots = slots;
    return true;
}

static const void *insert(ox_table *table, const void *key, size_t size, uint32_t hash) {
    ox_error *error = table->arena->error;
    if (size > INT32_MAX) {
        ox_fail(error, OX_E_VALUE, "a name, list or string tensor of %zu bytes is past the 2 GiB limit",
                size);
        return NULL;
    }
    if ((table->keys.count >= table->mask / 2 && !ox_table_reserve(table, 1)) ||
        !ox_vec_reserve(error, &table->keys, 1))
        return NULL;
    char *block = ox_arena_alloc(table->arena, table->payload_size + sizeof(ox_key_header) + size + 1);
    if (!block)
        return NULL;
    memset(block, 0, table->payload_size);
    ox_key_header *header = (ox_key_header *)(block + table->payload_size);
    char *copy = (char *)(header + 1);
    if (size)
        memcpy(copy, key, size);
    copy[size] = '\0';
    table->keys.items[table->keys.count++] = copy;
    *header = (ox_key_header){table->keys.count, (uint32_t)size};
    place(table->slots, table->mask, (struct ox_slot){hash, header->id});
    return copy;
}

const void *ox_table_intern(ox_table *table, const void *key, size_t size) {
    uint32_t hash = (uint32_t)ox_hash_bytes(key, size);
    const void *copy = find(table, key, size, hash);
    return copy ? copy : insert(table, key, size, hash);
}

const void *ox_table_find(const ox_table *table, const void *key, size_t size) {
    return find(table, key, size, (uint32_t)ox_hash_bytes(key, size));
}
