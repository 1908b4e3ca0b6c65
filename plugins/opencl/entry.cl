/* A program holds one kernel, ENTRY, which calls RUN. It comes last. */

#define EACH_SLOT(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#define SLOT_PARAMETER(n) global uchar *slot_##n,
#define SLOT_PLACE(n) slot_##n + block.offsets[n],

#ifdef REQUIRED_SUBGROUP_SIZE
__attribute__((intel_reqd_sub_group_size(REQUIRED_SUBGROUP_SIZE)))
#endif
kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
ENTRY(EACH_SLOT(SLOT_PARAMETER) const launch_block block) {
    local uint words[SHARED_WORDS];
    local uint4 quads[SHARED_QUADS];
    const kernel_context all = {{EACH_SLOT(SLOT_PLACE)}, &block, words, quads};
    RUN(&all);
}
