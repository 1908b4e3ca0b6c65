/* The reference decodes the extra types as the gguf package does. test_reference.c has the others.
 */
#include <jansson.h>
#include <math.h>

#include "host/check/reference/reference.h"
#include "support/half.h"
#include "tests/support/harness.h"

/* Enough to meet every entry of the largest codebook. */
#define BLOCKS 1024

/* The bytes and the digest are those of tests/support/formats.py. */
static uint32_t digest_of_seeded_blocks(uint32_t type) {
    uint32_t state = 1, digest = 0;
    for (int b = 0; b < BLOCKS; b++) {
        uint8_t block[256];
        for (uint32_t i = 0; i < bp_block_bytes(type); i++) {
            state = state * 1664525 + 1013904223;
            block[i] = (uint8_t)(state >> 24);
        }

        double values[256];
        reference_decode(type, block, bp_block_values(type), values);
        for (uint32_t i = 0; i < bp_block_values(type); i++) {
            bool counts = fabs(values[i]) < 1e30 && fabs(values[i]) > 1e-30;
            digest =
                (digest ^ digest >> 15) * 1000003 + (counts ? bits_of_float((float)values[i]) : 0);
        }
    }
    return digest;
}

TEST(each_extra_type_matches_its_digest) {
    json_t *digests = json_load_file(TEST_FIXTURES "/types.json", 0, NULL);
    uint32_t count = 0;
    for (; reference_extra_type_at(count); count++) {
        uint32_t type = reference_extra_type_at(count)->type;
        const json_t *wanted =
            json_object_get(json_object_get(digests, bp_type_name(type)), "1024");
        if (json_integer_value(wanted) != digest_of_seeded_blocks(type))
            fail_msg("%s decodes to other values", bp_type_name(type));
    }

    assert_int_equal(count, json_object_size(digests));
    json_decref(digests);
}

TEST(the_reference_has_every_type) {
    for (uint32_t type = 0; type < BP_VENDOR_BASE; type++)
        if (bp_block_values(type) && !reference_find_type(type))
            fail_msg("%s has no reference", bp_type_name(type));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_extra_type_matches_its_digest),
        cmocka_unit_test(the_reference_has_every_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
