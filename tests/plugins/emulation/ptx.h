/* Stands in for plugins/cuda/kernels/ptx.cuh. The fragments lie as the PTX manual has them: a
 * lane's group, lane / 4, gives its row of A or its column of B. */
#define CUDA_PTX_CUH

#include <deque>
#include <vector>

#define hide_value(value) (value)
#define multiply_by_one(...) uint2 __VA_ARGS__
#define power_of_two exp2f
#define prefetch_to_l2(line) (void)(line)

template <int threads> void meet_from_branches() {
    meet(threads);
}

/* Copies ------------------------------------------------------------------------------------- */

/* A copy spoils its target at once, and lands only when it is awaited. So a wait that is missing
 * shows, and so does a copy that starts too early. */
struct pending_copy {
    void *to;
    const void *from; /* null for zeros */
    int bytes;
};

struct copy_queue {
    std::vector<pending_copy> open;
    std::deque<std::vector<pending_copy>> groups;
};

inline copy_queue &own_copies() {
    static copy_queue queues[1024];
    return queues[emulated.thread];
}

inline void queue_copy(void *to, const void *from, int bytes) {
    if (((uintptr_t)to | (uintptr_t)from) % bytes)
        __builtin_trap();
    memset(to, 0xff, bytes);
    own_copies().open.push_back({to, from, bytes});
}
#define start_copy(to, from, wanted) queue_copy(to, (wanted) ? (from) : nullptr, 16)
#define start_word_copy(to, from, wanted) queue_copy(to, (wanted) ? (from) : nullptr, 4)

inline void end_copy_group() {
    own_copies().groups.push_back(std::move(own_copies().open));
}

template <int still_running> void await_copies() {
    for (auto &groups = own_copies().groups; groups.size() > still_running; groups.pop_front()) {
        for (const pending_copy &copy : groups.front()) {
            if (copy.from)
                memcpy(copy.to, copy.from, copy.bytes);
            else
                memset(copy.to, 0, copy.bytes);
        }
    }
}

/* Matrices ----------------------------------------------------------------------------------- */

template <bool transposed = false> uint4 load_tiles(const void *row) {
    const auto rows = (const uint16_t *const *)show_to_lanes(row, 32);
    const int group = emulated.thread % 32 / 4, first = emulated.thread % 4 * 2;

    uint16_t halves[8];
    for (int i = 0; i < 8; i++) {
        const uint16_t *const *tile = rows + i / 2 * 8;
        halves[i] = transposed ? tile[first + i % 2][group] : tile[group][first + i % 2];
    }
    meet(32);
    return __builtin_bit_cast(uint4, halves);
}

/* sums (16 x 8) += A B. Four neighbouring lanes hold a row of A or a column of B. The words of `a`
 * are of the upper and the lower row in turn, and each pair of them meets one word of `b`. */
template <typename Item, int words, typename Sum>
__attribute__((optimize("O2"))) void multiply_in_warp(Sum *sums, const unsigned (&a)[2 * words],
                                                      const unsigned (&b)[words]) {
    constexpr int items = 4 / sizeof(Item), count = words * items;
    struct operands {
        Sum rows[2][count], column[count];
    } own;
    for (int i = 0; i < count; i++) {
        own.rows[0][i] = ((const Item *)&a[i / items * 2])[i % items];
        own.rows[1][i] = ((const Item *)&a[i / items * 2 + 1])[i % items];
        own.column[i] = ((const Item *)b)[i];
    }

    const auto warp = (const operands *const *)show_to_lanes(&own, 32);
    const int group = emulated.thread % 32 / 4, first_column = emulated.thread % 4 * 2;
    for (int j = 0; j < 4; j++)
        for (int lane = 0; lane < 4; lane++)
            for (int i = 0; i < count; i++)
                sums[j] += warp[4 * group + lane]->rows[j / 2][i] *
                           warp[4 * (first_column + j % 2) + lane]->column[i];
    meet(32);
}

inline void multiply_tiles(float (&sums)[4], uint4 a, unsigned b0, unsigned b1) {
    multiply_in_warp<__half, 2>(sums, {a.x, a.y, a.z, a.w}, {b0, b1});
}

inline uint4 multiply_codes(uint4 a, unsigned b0, unsigned b1, unsigned start) {
    uint4 sums = {start, start, start, start};
    multiply_in_warp<int8_t, 2>((int *)&sums, {a.x, a.y, a.z, a.w}, {b0, b1});
    return sums;
}

inline uint4 multiply_half_codes(unsigned a0, unsigned a1, unsigned b, unsigned start) {
    uint4 sums = {start, start, start, start};
    multiply_in_warp<int8_t, 1>((int *)&sums, {a0, a1}, {b});
    return sums;
}

inline void multiply_short_floats(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
    const unsigned kept = 0xffffe000;
    multiply_in_warp<float, 1>(sums, {a0 & kept, a1 & kept}, {b & kept});
}
