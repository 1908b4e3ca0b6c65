/* Checks an earlier assignment against today's facts. */
#ifndef CORE_PLAN_PRECEDENT_H
#define CORE_PLAN_PRECEDENT_H

#include "facts/facts.h"

/* Whether the facts have a precedent, and every node could run as it says with no new residence. */
bool precedent_holds(const plan_facts *facts);

#endif
