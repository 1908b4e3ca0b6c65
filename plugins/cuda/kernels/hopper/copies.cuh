/* Hopper's copy engine, the barriers that it reports to, and the meeting of groups that share a
 * result. */

DEVICE void create_barrier(uint64_t *barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
                 : "memory");
}

DEVICE void show_to_copy_engine() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void arrive(uint64_t *barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

DEVICE void arrive_expecting(uint64_t *barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
}

/* Arrives once this thread's copies from start_copy have. */
DEVICE void arrive_after_copies(uint64_t *barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

DEVICE void await_barrier(uint64_t *barrier, int parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

/* What is read only once leaves L2 first, which keeps code and activations there. */
DEVICE void start_bulk_copy(void *to, const void *from, int bytes, uint64_t *barrier,
                            bool is_read_once) {
    uint64_t policy;
    if (is_read_once)
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    else
        asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier)), "l"(policy)
                 : "memory");
}

DEVICE void prefetch_line(const void *at) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(at));
}

/* Whether the kernels that may still be running leave all of these slots alone. */
DEVICE bool are_settled(context k, uint slots) {
    return (k.unsettled_slots & slots) == 0;
}

/* True in the last of `count` groups to get here, which then sees what the others wrote. The
 * counter ends at zero again. */
DEVICE bool arrives_last(context k, int meeting, int count) {
    __syncthreads();
    bool is_last = false;
    if (THREAD == 0) {
        __threadfence();
        is_last = atomicInc((uint *)k.meetings + meeting, count - 1) == count - 1;
        __threadfence();
    }
    return __syncthreads_or(is_last);
}
