/* Cases that compute nothing. Each tests a promise of plugin.h: about memory, about events, or
 * about what a plugin doesn't know. */
#ifndef CHECK_CONTRACTS_H
#define CHECK_CONTRACTS_H

#include "target.h"

/* As in "contract/polling"; null past the last. */
const char *contract_name(uint32_t index);

/* A failure says which promise the device broke. */
bp_status check_contract(uint32_t index, const target *device, bp_error *error);

#endif
