/* The engine of libbackplane-model, which runs many texts through one model at once. Its
 * conventions are backplane.h's, and docs/engine.md is its guide.
 *
 * Any thread may call any function here, unless that function says otherwise. Only destroying an
 * object needs care: no other thread may be using it.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_ENGINE_H
#define BACKPLANE_ENGINE_H

#include "model.h"

#include "engine/embedders.h"
#include "engine/engines.h"
#include "engine/requests.h"
#include "engine/sequences.h"

#endif
