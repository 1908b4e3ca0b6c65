#include "decimal.h"

#include <stdint.h>
#include <stdio.h>

#define NINE_DIGITS 1e8
/* Beyond these, an exponent is shorter. */
#define LEAST_PLAIN 1e-6
#define MOST_PLAIN NINE_DIGITS

size_t write_decimal(float value, char text[LONGEST_DECIMAL]) {
    double size = value < 0 ? -(double)value : value;
    if (size != 0 && (size < LEAST_PLAIN || size >= MOST_PLAIN))
        return (size_t)snprintf(text, LONGEST_DECIMAL, "%.8e", value);

    size_t decimals = 0;
    do {
        size *= 10;
        decimals++;
    } while (size != 0 && size < NINE_DIGITS);

    uint32_t digits = (uint32_t)(size + 0.5); // NOLINT(bugprone-incorrect-roundings): not negative
    for (; decimals > 1 && digits % 10 == 0; decimals--)
        digits /= 10;

    char backwards[LONGEST_DECIMAL];
    size_t length = 0;
    for (; digits || length <= decimals + 1; digits /= 10) {
        if (length == decimals)
            backwards[length++] = '.';
        backwards[length++] = (char)('0' + digits % 10);
    }
    if (value < 0)
        backwards[length++] = '-';

    for (size_t i = 0; i < length; i++)
        text[i] = backwards[length - 1 - i];
    return length;
}
