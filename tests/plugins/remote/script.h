/* A sound conversation with the serving side, for tests to spoil, and a channel that plays one. */
#ifndef TESTS_SCRIPT_H
#define TESTS_SCRIPT_H

#include "plugins/remote/server/server.h"

enum { SCRIPT_WIDTH = 4 };
/* The tensors of its graph. */
enum { T_X = 1, T_WEIGHT, T_PRODUCT, T_VIEW, T_RESULT, SCRIPT_TENSORS };

/* It computes relu of part of x times a packed weight, on the mock. */
typedef struct {
    uint32_t version;
    bp_tensor tensors[SCRIPT_TENSORS];
    bp_node nodes[2];
    bp_needs needs;
    wire_transfer upload, input, download;
    wire_binding bindings[4];
    uint32_t computed_plan;
    uint32_t freed_early; /* a buffer to free before computing, or 0 */
    bp_event after;
} script;

script sound_script(void);
/* The caller frees its data. */
frame write_script(const script *lines);

/* Delivers records in frames that end at each question, and then hangs up. */
typedef struct {
    channel base;
    reader rest;
    bp_error first_refusal;
    float last_answer[2];
} player;
bp_status play(player *stage, const void *records, size_t bytes, const bp_offer *offer,
               bp_error *error);

#endif
