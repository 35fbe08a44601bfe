// The interning table: one stable copy of each distinct key, numbered from 1 in order of arrival.
// A copy is 8-byte aligned, ends in a NUL, and may carry a zeroed payload, which makes the table a map.
// Keys are compared as bytes, so a struct used as a key must have no padding.
#ifndef OX_BASE_TABLE_H
#define OX_BASE_TABLE_H

#include "base/memory.h"

typedef struct {
    ox_id id;
    uint32_t size;
} ox_key_header;

typedef struct {
    struct ox_slot *slots;
    uint32_t mask;
    uint32_t payload_size;
    OX_VEC(const void *) keys; // keys.items[id - 1]
    ox_arena *arena;           // holds the copies
} ox_table;

void ox_table_init(ox_table *table, ox_arena *arena, size_t payload_size);
void ox_table_free(ox_table *table);

// Makes room for so many further keys, which spares growing step by step. False if out of memory.
bool ox_table_reserve(ox_table *table, size_t further);

// Both return the table's copy, or NULL: out of memory for `intern`, absent for `find`.
const void *ox_table_intern(ox_table *table, const void *key, size_t size);
const void *ox_table_find(const ox_table *table, const void *key, size_t size);

static inline const void *ox_table_key(const ox_table *table, ox_id id) {
    return table->keys.items[id - 1];
}

static inline ox_id ox_key_id(const void *key) {
    return ((const ox_key_header *)key)[-1].id;
}

static inline uint32_t ox_key_size(const void *key) {
    return ((const ox_key_header *)key)[-1].size;
}

// `type` is the payload type that the key's table was made with.
#define ox_key_payload(key, type) \
    ((type *)((char *)(key) - sizeof(ox_key_header) - ((sizeof(type) + 7) & ~(size_t)7)))

#endif
