/* Tells the pipe of `writer | backplane` from one that was only inherited. A shell closes both ends
 * of a pipeline's pipe once the commands have started. A caller that passes its own input on, or
 * that might write some day, still holds one. */
#include <errno.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "input.h"

/* Gives false, and nothing to free, if the file can't be read. */
static bool read_process_file(pid_t process, const char *name, utf8_text *text) {
    char path[64];
    format_into(path, sizeof path, "/proc/%d/%s", (int)process, name);

    bp_error ignored;
    return read_text_path(path, LARGEST_TEXT, text, &ignored) == BP_OK;
}

/* Whether its command line ends with our arguments, as that of `timeout 60 backplane ...` does. */
static bool is_wrapper(pid_t process) {
    utf8_text ours = {0}, theirs = {0};
    bool ends_alike = false;
    if (read_process_file(getpid(), "cmdline", &ours) &&
        read_process_file(process, "cmdline", &theirs)) {
        const char *arguments = ours.bytes + strlen(ours.bytes);
        size_t length = ours.length - strlen(ours.bytes);
        ends_alike = theirs.length >= length &&
                     memcmp(theirs.bytes + theirs.length - length, arguments, length) == 0;
    }

    free(ours.bytes);
    free(theirs.bytes);
    return ends_alike;
}

/* 0 if it can't be told. */
static pid_t parent_of(pid_t process) {
    utf8_text status;
    if (!read_process_file(process, "status", &status))
        return 0;

    const char *field = strstr(status.bytes, "\nPPid:");
    long parent = 0;
    if (field)
        parent = strtol(field + strlen("\nPPid:"), NULL, 10);
    free(status.bytes);
    return (pid_t)parent;
}

/* Whether any of the descriptors that match is that file. When in doubt, it says yes. */
static bool has_open(pid_t process, const char *numbers, const struct stat *file) {
    char pattern[64];
    format_into(pattern, sizeof pattern, "/proc/%d/fd/%s", (int)process, numbers);

    glob_t descriptors = {0};
    bool is_open = glob(pattern, GLOB_NOSORT, NULL, &descriptors) != 0;
    for (size_t i = 0; i < descriptors.gl_pathc && !is_open; i++) {
        struct stat other;
        if (stat(descriptors.gl_pathv[i], &other) == 0)
            is_open = other.st_dev == file->st_dev && other.st_ino == file->st_ino;
        else
            is_open = errno != ENOENT;
    }
    globfree(&descriptors);
    return is_open;
}

bool is_end_of_pipeline(void) {
    struct stat input;
    if (fstat(STDIN_FILENO, &input) != 0 || !S_ISFIFO(input.st_mode))
        return false;

    pid_t caller = getppid();
    while (caller && is_wrapper(caller)) {
        /* A wrapper passes on its own standard input. Any other end is for it to write to. */
        if (has_open(caller, "[1-9]*", &input))
            return false;
        caller = parent_of(caller);
    }

    /* A caller in another session is a service such as sshd, or has only adopted us. */
    return caller && getsid(caller) == getsid(0) && !has_open(caller, "*", &input);
}
