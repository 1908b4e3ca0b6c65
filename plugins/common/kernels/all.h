/* Each file builds on those above it. See README.md. */
#include "arguments.h"
#include "formats.h"

#include "codes.h"

#include "values.h"

#include "groups.h"

#include "operands.h"

#include "attention.h"
#include "elementwise.h"
#include "movement.h"
#include "rows.h"

#include "experts.h"
#include "few_rows.h"
#include "weights.h"

#include "pairs.h"

#include "rounded.h"

#include "matvec.h"
#include "tiles.h"

#include "register_tiles.h"
