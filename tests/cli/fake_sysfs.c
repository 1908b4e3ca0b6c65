/* Preloaded, it makes the program look for /sys under the working directory. */
#define _FILE_OFFSET_BITS 64 // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#include <dlfcn.h>
#include <glob.h>
#include <string.h>

int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    __typeof__(glob) *real;
    void *symbol = dlsym(RTLD_NEXT, "glob64");
    memcpy(&real, &symbol, sizeof real);
    return real(pattern + (strncmp(pattern, "/sys/", 5) == 0), flags, on_error, found);
}
