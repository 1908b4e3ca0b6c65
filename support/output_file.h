/* Writes a file whole or not at all. The new file gets its name only when it is closed without a
 * failure, so an older file of that name stays intact until then.
 *
 *     output_file file;
 *     TRY(open_output_file(&file, path, error));
 *     bp_status status = write_report(file.stream, error);
 *     return close_output_file(&file, status, error);
 */
#ifndef SUPPORT_OUTPUT_FILE_H
#define SUPPORT_OUTPUT_FILE_H

#include <limits.h>
#include <stdio.h>

#include "support/util.h"

typedef struct {
    /* Write to it with stdio. A failed write needs no check, since closing reports it. */
    FILE *stream;

    /* The rest is private. */
    const char *name;         /* as the caller spelled it, for messages */
    char path[PATH_MAX];      /* where the file will be, or empty if it is written in place */
    char temporary[PATH_MAX]; /* its name just before that */
    bool is_nameless;         /* `temporary` doesn't exist yet */
    bool is_cache;
} output_file;

/* The three ways to open a file. `name` must outlive it. A failure leaves nothing to close. */

/* For writing in order. A symbolic link stays, and the file that it names is replaced and keeps its
 * permissions. What can't be replaced (a FIFO, a device, /dev/stdout) is written in place. */
bp_status open_output_file(output_file *file, const char *name, bp_error *error);

/* For write_output_file_at. Only a regular file will do. Its space is reserved at once, so that a
 * full disk shows before the work is done. */
bp_status open_sized_output_file(output_file *file, const char *name, uint64_t bytes,
                                 bp_error *error);

/* For an entry of a cache whose readers verify what they read. Missing folders are made, only the
 * user may read them and the file, and closing doesn't wait for the disk. */
bp_status open_cache_output_file(output_file *file, const char *name, bp_error *error);

/* The path that open_output_file would replace for `name`, after following links, which may
 * dangle. False if it would write in place, or fail. */
bool find_output_target(const char *name, char path[PATH_MAX]);

/* Several threads may call it at once. */
bp_status write_output_file_at(const output_file *file, uint64_t offset, const void *bytes,
                               uint64_t count, bp_error *error);

/* Keeps the file if `status` is BP_OK. Otherwise discards it, and returns `status` with `error`
 * untouched. A file that is zeroed, closed or failed to open just passes `status` on. */
bp_status close_output_file(output_file *file, bp_status status, bp_error *error);

#endif
