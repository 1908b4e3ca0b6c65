/* Stands in for HIP's header of that name. */
#include "tests/plugins/emulation/language.h"
