/* Counts the memory that sessions take. Each device has a budget of its own, and also draws on an
 * account, which it shares with the other routes to its card or with all that use its machine's
 * memory. */
#ifndef CORE_BUDGET_H
#define CORE_BUDGET_H

#include "device.h"

/* Gives each device its account, and a card's routes one cap. */
void share_memory(const device_list *list);

/* Any thread may call the rest. */

/* Counts bytes against the budget and the account, or with a negative number gives them back. */
void device_charge(host_device *device, int64_t bytes);
/* What is left of the budget, and of the account. */
uint64_t device_room(host_device *device);
uint64_t account_room(const host_device *device);

#endif
