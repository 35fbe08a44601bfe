#include "infer/window.h"

#include <inttypes.h>

ox_list ox_window_list(ox_rule *r, const char *name, int count, int64_t min) {
    const ox_attr *attr = ox_attrs_find(r->attrs, name);
    if (!attr)
        return (ox_list){OX_LIST_ABSENT, NULL};
    if (attr->count != (uint32_t)count)
        ox_refuse(r, "'%s' must have %d items, not %u", name, count, attr->count);
    for (uint32_t i = 0; i < attr->count; i++)
        if (attr->integers[i] < min)
            ox_refuse_as(r, OX_E_VALUE, "'%s' must be at least %" PRId64 ", not %" PRId64, name, min,
                         attr->integers[i]);
    return (ox_list){count, ox_failed(r) ? NULL : attr->integers};
}

bool ox_window_read(ox_rule *r, int count, const ox_sym *kernel, ox_window *window) {
    const ox_sym *declared = ox_window_list(r, "kernel_shape", count, 1).items;
    const ox_sym *strides = ox_window_list(r, "strides", count, 1).items;
    const ox_sym *dilations = ox_window_list(r, "dilations", count, 1).items;
    const ox_sym *pads = ox_window_list(r, "pads", 2 * count, 0).items;
    const char *auto_pad = ox_attrs_string(r->attrs, "auto_pad", "");
    bool is_automatic = auto_pad[0] && strcmp(auto_pad, "NOTSET") != 0;
    window->count = count;
    window->is_same = auto_pad[0] == 'S';
    for (int i = 0; i < count && !ox_failed(r); i++) {
        ox_sym size = ox_agree(r, kernel ? kernel[i] : OX_UNKNOWN, declared ? declared[i] : OX_UNKNOWN,
                               "the weight's size and 'kernel_shape'");
        if (ox_sym_is_below(r->syms, size, 1))
            ox_refuse(r, "the kernel's sizes must be positive");
        if (is_automatic && pads && (pads[i] || pads[count + i]))
            ox_refuse_as(r, OX_E_VALUE, "takes either 'pads' or 'auto_pad'");
        window->axes[i].kernel = size;
        window->axes[i].reach =
            dilations ? ox_plus(r, ox_times(r, ox_minus(r, size, 1), dilations[i]), 1) : size;
        window->axes[i].stride = strides ? strides[i] : 1;
        window->axes[i].before = pads ? pads[i] : 0;
        window->axes[i].after = pads ? pads[count + i] : 0;
    }
    if (OX_TARGET(auto_pad_overrides_pads) && window->is_same && pads)
        r->call->node_flags |= OX_NODE_MISINFERRED;
    return !ox_failed(r);
}

ox_sym ox_window_places(ox_rule *r, const ox_window *window, int axis, ox_sym size) {
    ox_sym stride = window->axes[axis].stride;
    ox_sym reach = window->axes[axis].reach;
    if (window->is_same)
        return ox_ceil_over(r, size, stride);
    ox_sym padding = ox_plus(r, window->axes[axis].before, window->axes[axis].after);
    // The numbers are gathered first, so that no expression is made only to be thrown away.
    ox_sym places = ox_over(r, ox_plus(r, size, ox_plus(r, ox_minus(r, padding, reach), stride)), stride);
    if (ox_sym_is_below(r->syms, places, 1))
        ox_refuse(r, "a kernel that spans %s does not fit the padded size %s", ox_show(r, reach),
                  ox_show(r, ox_plus(r, size, padding)));
    return places;
}

ox_sym ox_window_covers(const ox_rule *r, const ox_window *window, int axis, ox_sym places) {
    ox_sym stride = window->axes[axis].stride;
    ox_sym padding = ox_plus(r, window->axes[axis].before, window->axes[axis].after);
    ox_sym overhang = ox_minus(r, ox_minus(r, window->axes[axis].reach, stride), padding);
    return ox_plus(r, ox_times(r, places, stride), overhang);
}
