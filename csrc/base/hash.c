#include "base/hash.h"

enum { STRIPE = OX_FINGERPRINT_LANES * 8 };

// Each step is a bijection of both the lane and the word, so a change to one word always changes its lane.
static void absorb(uint64_t *state, const unsigned char *bytes, size_t stripes) {
    uint64_t lanes[OX_FINGERPRINT_LANES];
    memcpy(lanes, state, sizeof lanes);
    for (; stripes; stripes--, bytes += STRIPE) {
#pragma GCC unroll 8
        for (size_t i = 0; i < OX_FINGERPRINT_LANES; i++) {
            uint64_t lane = lanes[i] + ox_load_word(bytes + 8 * i);
            lane = (lane ^ lane >> 32) * OX_HASH_MULTIPLIER;
            lanes[i] = lane << 23 | lane >> 41;
        }
    }
    memcpy(state, lanes, sizeof lanes);
}

void ox_fingerprint_update(ox_fingerprint *state, const void *data, size_t size) {
    const unsigned char *bytes = data;
    size_t held = state->size % STRIPE;
    state->size += size;
    if (held) {
        size_t taken = size < STRIPE - held ? size : STRIPE - held;
        memcpy(state->pending + held, bytes, taken);
        if (held + taken < STRIPE)
            return;
        absorb(state->lanes, state->pending, 1);
        bytes += taken;
        size -= taken;
    }
    absorb(state->lanes, bytes, size / STRIPE);
    memcpy(state->pending, bytes + size - size % STRIPE, size % STRIPE);
}

uint64_t ox_fingerprint_result(const ox_fingerprint *state) {
    uint64_t hash = ox_hash_mix(ox_hash_bytes(state->lanes, sizeof state->lanes), state->size);
    return ox_hash_mix(hash, ox_hash_bytes(state->pending, state->size % STRIPE));
}
