// A growable byte buffer. After a failed append it stays valid and the error record says what happened.
#ifndef OX_BASE_TEXT_H
#define OX_BASE_TEXT_H

#include <string.h>

#include "base/memory.h"

typedef struct {
    char *data;
    size_t size, capacity;
    ox_error *error; // start from {.error = ...}
} ox_text;

OX_COLD bool ox_text_grow(ox_text *text, size_t extra);

static inline bool ox_text_reserve(ox_text *text, size_t extra) {
    return text->capacity - text->size > extra || ox_text_grow(text, extra);
}

static inline void ox_text_append(ox_text *text, const void *data, size_t size) {
    if (size && ox_text_reserve(text, size)) {
        memcpy(text->data + text->size, data, size);
        text->size += size;
    }
}

static inline void ox_text_add(ox_text *text, const char *string) {
    ox_text_append(text, string, strlen(string));
}

void ox_text_format(ox_text *text, const char *format, ...) OX_PRINTF(2, 3);

// The contents as a C string, valid until the next change.
const char *ox_text_string(ox_text *text);

// Frees the buffer and returns its contents as a C string that lives in the arena. Never NULL.
const char *ox_text_finish(ox_text *text, ox_arena *arena);

// Finds the candidate that a misspelt word was most likely meant to be.
typedef struct {
    const char *word; // start from {.word = ...}
    const char *best; // NULL while nothing is close
    size_t distance;
} ox_spelling;

void ox_spelling_consider(ox_spelling *spelling, const char *candidate);

#endif
