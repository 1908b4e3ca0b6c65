/* Puts devices in order of preference. */
#ifndef CORE_PLAN_RANKING_H
#define CORE_PLAN_RANKING_H

#include "facts/facts.h"

/* The user's order, except that a device comes after those that would run the graphs clearly
 * faster. A device that states no speed is compared with no other. */
device_order rank_devices(const plan_facts *facts);

#endif
