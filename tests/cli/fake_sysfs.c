/* Preloaded, it makes the program look for /sys under the working directory. */
#define _FILE_OFFSET_BITS 64 // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#include <dlfcn.h>
#include <glob.h>
#include <string.h>

int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    __typeof__(glob) *real_glob;
    void *symbol = dlsym(RTLD_NEXT, "glob64");
    memcpy(&real_glob, &symbol, sizeof real_glob);

    /* Without its first slash, the path is relative. */
    if (strncmp(pattern, "/sys/", strlen("/sys/")) == 0)
        pattern++;
    return real_glob(pattern, flags, on_error, found);
}
