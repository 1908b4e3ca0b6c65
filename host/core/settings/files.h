/* Finds the files that the host reads, and records what became of each for `backplane doctor`. */
#ifndef CORE_FILES_H
#define CORE_FILES_H

#include <backplane/backplane.h>

#include "support/util.h"

/* Its report points into it, so it must not move. Its owner frees `path`. */
typedef struct {
    bp_file_report report;
    char *path;
    char name[64];
    bp_error reason;
} file_record;

/* The file counts as failed until it gets another verdict. */
bp_status file_record_init(file_record *file, const char *path, bp_error *error);
/* `status` is one of BP_FILE_LOADED, BP_FILE_SKIPPED and BP_FILE_FAILED. */
__attribute__((format(printf, 3, 4))) void file_verdict(file_record *file, uint32_t status,
                                                        const char *format, ...);

/* Visits each entry of a folder that isn't hidden, in order of name. BP_NOT_FOUND if the folder
 * can't be listed. */
typedef bp_status file_visitor(void *user, const char *path, bp_error *error);
bp_status visit_folder(const char *folder, file_visitor *visit, void *user, bp_error *error);

/* Backplane's `name` under the folder that an XDG variable gives, or else under $HOME/`fallback`.
 * The caller frees *path, which is null if neither is set. */
bp_status user_path(const char *variable, const char *fallback, const char *name, char **path,
                    bp_error *error);

#endif
