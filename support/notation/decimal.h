/* Floats as text, for outputs that have millions of them. printf takes ten times as long. */
#ifndef SUPPORT_DECIMAL_H
#define SUPPORT_DECIMAL_H

#include <stddef.h>

#define LONGEST_DECIMAL 24

/* Writes a finite value as JSON allows it, with the nine digits that give it back exactly, and
 * returns the length. No zero follows. */
size_t write_decimal(float value, char text[LONGEST_DECIMAL]);

#endif
