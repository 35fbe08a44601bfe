// Hashes for tables and for noticing that a block of memory has changed. Neither is cryptographic.
#ifndef OX_BASE_HASH_H
#define OX_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/platform.h"

#define OX_HASH_MULTIPLIER 0x9E3779B97F4A7C15U // 2^64 divided by the golden ratio

static inline uint64_t ox_hash_mix(uint64_t hash, uint64_t word) {
    ox_uint128 product = (ox_uint128)(hash ^ word) * OX_HASH_MULTIPLIER;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t ox_load_word(const void *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static inline uint64_t ox_hash_bytes(const void *data, size_t size) {
    const unsigned char *bytes = data;
    uint64_t hash = (size + 1) * OX_HASH_MULTIPLIER;
    if (size < 8) {
        uint64_t word = 0;
        for (size_t i = 0; i < size; i++)
            word = word << 8 | bytes[i];
        return ox_hash_mix(hash, word);
    }
    for (size_t i = 0; i + 8 < size; i += 8)
        hash = ox_hash_mix(hash, ox_load_word(bytes + i));
    return ox_hash_mix(hash, ox_load_word(bytes + size - 8));
}

// A running hash at memory speed. It does not depend on how the bytes are cut into updates. Start from {0}.
enum { OX_FINGERPRINT_LANES = 8 };
typedef struct {
    uint64_t lanes[OX_FINGERPRINT_LANES];
    unsigned char pending[OX_FINGERPRINT_LANES * 8];
    uint64_t size;
} ox_fingerprint;

void ox_fingerprint_update(ox_fingerprint *state, const void *data, size_t size);
uint64_t ox_fingerprint_result(const ox_fingerprint *state);

#endif
