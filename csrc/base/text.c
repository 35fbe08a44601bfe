#include "base/text.h"

#include <ctype.h>
#include <stdio.h>

bool ox_text_grow(ox_text *text, size_t extra) {
    if (extra > SIZE_MAX / 4)
        return ox_fail_memory(text->error);
    size_t capacity = text->capacity ? text->capacity * 2 : 256;
    if (capacity <= text->size + extra)
        capacity = text->size + extra + 1;
    char *data = ox_resize(text->error, text->data, capacity);
    if (!data)
        return false;
    text->data = data;
    text->capacity = capacity;
    return true;
}

void ox_text_format(ox_text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (size <= 0 || !ox_text_reserve(text, (size_t)size))
        return;
    va_start(args, format);
    text->size += (size_t)vsnprintf(text->data + text->size, (size_t)size + 1, format, args);
    va_end(args);
}

const char *ox_text_string(ox_text *text) {
    if (!text->data)
        return "";
    text->data[text->size] = '\0';
    return text->data;
}

const char *ox_text_finish(ox_text *text, ox_arena *arena) {
    const char *copy = ox_arena_copy(arena, text->data, text->size);
    ox_free(text->data);
    *text = (ox_text){.error = text->error};
    return copy ? copy : "";
}

enum { LONGEST_WORD = 63 };

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t edit_distance(const char *a, const char *b, size_t b_size) {
    size_t row[LONGEST_WORD + 1];
    for (size_t j = 0; j <= b_size; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_size; j++) {
            size_t replaced = diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            row[j] = smaller(replaced, smaller(row[j], row[j - 1]) + 1);
        }
    }
    return row[b_size];
}

void ox_spelling_consider(ox_spelling *spelling, const char *candidate) {
    size_t size = strlen(candidate);
    size_t word_size = strlen(spelling->word);
    if (size > LONGEST_WORD || word_size > LONGEST_WORD)
        return;
    size_t distance = edit_distance(spelling->word, candidate, size);
    bool close = distance * 2 <= (size > word_size ? size : word_size);
    if (close && (!spelling->best || distance < spelling->distance)) {
        spelling->best = candidate;
        spelling->distance = distance;
    }
}
