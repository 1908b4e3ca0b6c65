/* A temporary working directory, for tests that write or change a model's files. */
#ifndef TESTS_SCRATCH_H
#define TESTS_SCRATCH_H

/* cmocka's setup and teardown. */
int enter_scratch(void **unused);
int leave_scratch(void **unused);

/* Both overwrite the target in place, if it exists. */
void copy_file(const char *source, const char *target);
void write_text(const char *path, const char *text);
/* Copies the files of one of the tiny folders into the working directory. */
void copy_folder(const char *name);

#endif
