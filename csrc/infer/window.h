// The sliding window of convolutions and pools, over the axes after batch and channels.
#ifndef OX_INFER_WINDOW_H
#define OX_INFER_WINDOW_H

#include "infer/rule.h"

typedef struct {
    int count;    // of spatial axes
    bool is_same; // auto_pad is SAME_UPPER or SAME_LOWER
    struct {
        ox_sym kernel, stride, before, after;
        ox_sym reach; // the kernel's extent once dilated
    } axes[OX_MAX_RANK];
} ox_window;

// Reads the attributes. `kernel` has `count` sizes, or is NULL if only 'kernel_shape' gives them.
bool ox_window_read(ox_rule *r, int count, const ox_sym *kernel, ox_window *window);

// A list attribute of `count` items, each at least `min`. Its `items` are NULL if it is absent or bad.
ox_list ox_window_list(ox_rule *r, const char *name, int count, int64_t min);

// How many places the window takes along an axis of this size; fails if it cannot fit.
ox_sym ox_window_places(ox_rule *r, const ox_window *window, int axis, ox_sym size);
// The size that a window in this many places covers, less the padding.
ox_sym ox_window_covers(const ox_rule *r, const ox_window *window, int axis, ox_sym places);

#endif
