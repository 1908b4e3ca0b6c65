/* What the shared arguments need. It comes first. */
#define STRUCT(name)                                                                               \
    typedef struct name name;                                                                      \
    struct name
#define INT4(field) int field[4]
#define UINT4(field) uint field[4]
