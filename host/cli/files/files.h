/* The commands that fetch, read or write a model's files. Only imatrix uses a device. */
#ifndef CLI_FILES_H
#define CLI_FILES_H

#include "host/cli/setup/setup.h"

extern const command inspect_command;
extern const command tokenize_command;
extern const command quantize_command;
extern const command imatrix_command;
extern const command pull_command;
extern const command list_command;
extern const command remove_command;

/* A row of `inspect`'s list, which `quantize` shows too. */
json_t *json_tensor(const bp_tensor_report *tensor);
void print_tensor(const bp_tensor_report *tensor);

#endif
