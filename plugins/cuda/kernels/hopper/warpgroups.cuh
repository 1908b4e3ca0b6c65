/* Hopper's products across four warps. */

constexpr int WARPGROUP = 4 * TEAM;

/* Rows of 128 bytes with the 128-byte swizzle, in groups of eight. A product that takes values as
 * they lie reads on into further panels, which are `stride` bytes apart. */
DEVICE uint64_t describe_panel(const void *panel, int stride = 16) {
    return (uint64_t)(shared_address(panel) >> 4 & 0x3fff) | (uint64_t)(stride / 16) << 16 |
           64ULL << 32 | 1ULL << 62;
}

/* The instruction names every register of its sums. */
// clang-format off
#define TEN_OPERANDS(tens) \
    ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4" \
    ",%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9"
#define OPERANDS_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define OPERANDS_30 OPERANDS_8 ",%8,%9" TEN_OPERANDS(1) TEN_OPERANDS(2)
#define OPERANDS_60 OPERANDS_30 TEN_OPERANDS(3) TEN_OPERANDS(4) TEN_OPERANDS(5)
#define OPERANDS_120 OPERANDS_60 TEN_OPERANDS(6) TEN_OPERANDS(7) TEN_OPERANDS(8) \
    TEN_OPERANDS(9) TEN_OPERANDS(10) TEN_OPERANDS(11)
#define SUMS_4(i) "+f"(s[i][0]), "+f"(s[i][1]), "+f"(s[i][2]), "+f"(s[i][3])
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 1)
#define SUMS_32(i) SUMS_8(i), SUMS_8(i + 2), SUMS_8(i + 4), SUMS_8(i + 6)

/* Starts s (64 x width) += a (64 x 16) times 16 columns of a panel, transposed; or else times 16 rows
 * of some panels, as they lie. */
#define WARPGROUP_PRODUCT(width, operands, ...) \
    template <bool takes_rows> \
    DEVICE void start_product(float (&s)[width / 8][4], uint4 a, uint64_t panel) { \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.f16.f16 {" operands ";" \
                     : __VA_ARGS__ \
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(panel), "n"(INT(takes_rows))); \
    }
WARPGROUP_PRODUCT(16, OPERANDS_8 "}, {%8,%9,%10,%11}, %12, 1, 1, 1, %13", SUMS_8(0))
WARPGROUP_PRODUCT(64, OPERANDS_30 ",%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, %37", SUMS_32(0))
WARPGROUP_PRODUCT(128, OPERANDS_60 ",%60,%61,%62,%63}, {%64,%65,%66,%67}, %68, 1, 1, 1, %69",
                  SUMS_32(0), SUMS_32(8))
WARPGROUP_PRODUCT(256, OPERANDS_120 ",%120,%121,%122,%123,%124,%125,%126,%127}, "
                  "{%128,%129,%130,%131}, %132, 1, 1, 1, %133",
                  SUMS_32(0), SUMS_32(8), SUMS_32(16), SUMS_32(24))

/* The first of those with `a` in a panel too. Unless it `adds`, it overwrites the sums. */
#define SHARED_PRODUCT(width, flag, operands, ...) \
    DEVICE void start_shared_product(float (&s)[width / 8][4], uint64_t a, uint64_t b, bool adds) { \
        asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " flag ", 0;\n" \
                     "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.f16.f16 {" operands \
                     ", adds, 1, 1, 0, 0; }" \
                     : __VA_ARGS__ : "l"(a), "l"(b), "r"(INT(adds))); \
    }
SHARED_PRODUCT(64, "%34", OPERANDS_30 ",%30,%31}, %32, %33", SUMS_32(0))
SHARED_PRODUCT(128, "%66", OPERANDS_60 ",%60,%61,%62,%63}, %64, %65", SUMS_32(0), SUMS_32(8))
// clang-format on

/* Has the compiler finish an operand before the products open. */
DEVICE void claim_operand(uint4 &a) {
    asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w));
}

/* Products start between these two, and are awaited together. */
DEVICE void open_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void close_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* One instruction at a time, so that the next one's weights are decoded while it runs. */
template <int tiles>
DEVICE void start_panel_product(float (&sums)[tiles][4], uint4 a, const void *panel, int part) {
    claim_operand(a);
    open_products();
    start_product<false>(sums, a, describe_panel(panel) + 2 * part);
    close_products();
}

template <int still_running> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(still_running) : "memory");
}

/* Keeps the compiler from using the sums before the wait above this call. */
template <int tiles> DEVICE void claim_sums(float (&s)[tiles][4]) {
    UNROLLED (i, tiles)
        asm volatile("" : SUMS_4(i)::"memory");
}
