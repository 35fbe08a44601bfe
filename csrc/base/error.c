#include "base/error.h"

#include <stdio.h>

bool ox_fail_with(ox_error *error, ox_status status, const char *format, va_list args) {
    if (error->status == OX_OK) {
        error->status = status;
        error->needs_newer_opset = false;
        (void)vsnprintf(error->message, sizeof error->message, format, args);
    }
    return false;
}

bool ox_fail(ox_error *error, ox_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    ox_fail_with(error, status, format, args);
    va_end(args);
    return false;
}

bool ox_fail_memory(ox_error *error) {
    return ox_fail(error, OX_E_MEMORY, "out of memory");
}

bool ox_error_needs_newer_opset(ox_error *error, bool is_so) {
    error->needs_newer_opset = is_so;
    return false;
}

bool ox_error_prefix(ox_error *error, const char *format, ...) {
    // The context gets at most half of the room, so that the cause is never pushed out by one prefix.
    char context[sizeof error->message / 2];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(context, sizeof context, format, args);
    va_end(args);
    ox_error cause = *error;
    error->status = OX_OK;
    ox_fail(error, cause.status, "%s: %s", context, cause.message);
    return ox_error_needs_newer_opset(error, cause.needs_newer_opset);
}
