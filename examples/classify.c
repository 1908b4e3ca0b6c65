/* Classifies a photo with ResNet-18, on the plain graph API. The weights are a safetensors file
 * with PyTorch's names, such as that of timm/resnet18.a1_in1k. SPDX-License-Identifier: MIT */
#include <backplane/backplane.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stb_image.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIDE = 224, CLASSES = 1000 };

typedef struct {
    json_t *index; /* of the weights, by name */
    const char *data;
    uint64_t data_bytes;
    bp_session *session;
    bp_graph *graph;
} network;

static bp_error error;

__attribute__((noreturn, format(printf, 1, 2))) static void quit(const char *format, ...) {
    va_list given;
    va_start(given, format);
    (void)fputs("classify: ", stderr);
    (void)vfprintf(stderr, format, given);
    (void)fputc('\n', stderr);
    va_end(given);
    exit(1);
}

static void check(bp_status status) {
    if (status != BP_OK)
        quit("%s", error.message);
}

/* The file is the length of a JSON index, the index, and the data. It stays mapped. */
static void open_weights(network *net, const char *path) {
    int file = open(path, O_RDONLY);
    if (file < 0)
        quit("%s: %s", path, strerror(errno));

    uint64_t size = (uint64_t)lseek(file, 0, SEEK_END);
    const uint64_t *index_length = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (index_length == MAP_FAILED || size <= 8 || *index_length >= size - 8)
        quit("%s isn't a safetensors file", path);

    const char *index = (const char *)(index_length + 1);
    net->index = json_loadb(index, *index_length, 0, NULL);
    if (!net->index)
        quit("%s isn't a safetensors file", path);

    net->data = index + *index_length;
    net->data_bytes = size - 8 - *index_length;
}

/* Null unless the file has that tensor, in f32 and with so many values. */
static const char *find_tensor(const network *net, const char *name, int64_t count) {
    const char *type;
    json_int_t start;
    json_int_t end;
    if (json_unpack(json_object_get(net->index, name), "{ss s[II]}", "dtype", &type, "data_offsets",
                    &start, &end) != 0)
        return NULL;

    if (strcmp(type, "F32") != 0 || start < 0 || (uint64_t)end > net->data_bytes ||
        end - start != count * (int64_t)sizeof(float))
        return NULL;
    return net->data + start;
}

static bp_value weight(network *net, const char *layer, const char *part, bp_shape shape) {
    char name[96];
    (void)snprintf(name, sizeof name, "%s.%s", layer, part);
    bp_source source = {.size = sizeof source,
                        .data = find_tensor(net, name, shape.dim[2] * shape.dim[3])};
    if (!source.data)
        quit("the weights lack ResNet-18's %s, in f32", name);

    bp_resource id;
    check(bp_session_add_weight(net->session, name, BP_TYPE_F32, shape, &source, &id, &error));
    return bp_graph_use(net->graph, id);
}

/* Batch normalization, along the last axis. */
static bp_value normalize(network *net, bp_value x, const char *layer, int64_t channels) {
    bp_graph *graph = net->graph;
    bp_shape vector = bp_shape1(channels);
    bp_value variance = bp_scale(graph, weight(net, layer, "running_var", vector), 1, 1e-5F);
    bp_value deviation = bp_unary(graph, BP_OP_SQRT, variance);
    bp_value gain = bp_binary(graph, BP_OP_DIV, weight(net, layer, "weight", vector), deviation);

    x = bp_binary(graph, BP_OP_SUB, x, weight(net, layer, "running_mean", vector));
    x = bp_binary(graph, BP_OP_MUL, x, gain);
    return bp_binary(graph, BP_OP_ADD, x, weight(net, layer, "bias", vector));
}

/* A convolution is a product with the image's patches. It is followed by batch normalization.
 * Both x and the result are [1, channels, height, width]. */
static bp_value convolve(network *net, bp_value x, const char *layer, const char *norm,
                         int64_t channels, uint32_t size, uint32_t stride) {
    bp_graph *graph = net->graph;
    bp_window_params window = {{size, size}, {stride, stride}, {size / 2, size / 2}, {1, 1}};
    bp_shape kernels = bp_shape2(channels, bp_graph_shape(graph, x).dim[1] * size * size);
    bp_value patches = bp_window(graph, BP_OP_IM2COL, x, window);
    x = bp_matmul(graph, patches, weight(net, layer, "weight", kernels), BP_PRECISION_F32);

    x = normalize(net, x, norm, channels);
    check(bp_graph_status(graph, &error));

    /* The product left the channels last. */
    return bp_transpose(graph, bp_transpose(graph, x, 1, 3), 2, 3);
}

static bp_value residual_block(network *net, bp_value x, int stage, int block) {
    enum { CONV1, NORM1, CONV2, NORM2, SHORTCUT, SHORTCUT_NORM, PARTS };
    static const char *const parts[PARTS] = {"conv1", "bn1",          "conv2",
                                             "bn2",   "downsample.0", "downsample.1"};
    char names[PARTS][64];
    for (int i = 0; i < PARTS; i++)
        (void)snprintf(names[i], sizeof names[i], "layer%d.%d.%s", stage, block, parts[i]);

    int64_t channels = 32 << stage;
    uint32_t stride = stage > 1 && block == 0 ? 2 : 1;
    bp_value y = convolve(net, x, names[CONV1], names[NORM1], channels, 3, stride);
    y = bp_unary(net->graph, BP_OP_RELU, y);
    y = convolve(net, y, names[CONV2], names[NORM2], channels, 3, 1);

    if (stride > 1)
        x = convolve(net, x, names[SHORTCUT], names[SHORTCUT_NORM], channels, 1, stride);
    return bp_unary(net->graph, BP_OP_RELU, bp_binary(net->graph, BP_OP_ADD, x, y));
}

static bp_value resnet18(network *net, bp_value image) {
    bp_graph *graph = net->graph;
    bp_value x = bp_unary(graph, BP_OP_RELU, convolve(net, image, "conv1", "bn1", 64, 7, 2));
    x = bp_window(graph, BP_OP_MAX_POOL, x, (bp_window_params){{3, 3}, {2, 2}, {1, 1}, {1, 1}});

    for (int block = 0; block < 8; block++)
        x = residual_block(net, x, 1 + block / 2, block % 2);

    x = bp_window(graph, BP_OP_AVG_POOL, x, (bp_window_params){.size = {7, 7}});
    x = bp_matmul(graph, bp_reshape(graph, x, bp_shape1(512)),
                  weight(net, "fc", "weight", bp_shape2(CLASSES, 512)), BP_PRECISION_F32);
    return bp_binary(graph, BP_OP_ADD, x, weight(net, "fc", "bias", bp_shape1(CLASSES)));
}

/* The central square of a photo, whose pixels are three bytes each. */
typedef struct {
    const stbi_uc *corner;
    int64_t side, photo_width;
} square;

/* The mean of the pixels that shrink into the network's pixel at x and y. */
static float average(square photo, int channel, int y, int x) {
    float sum = 0;
    float count = 0;
    for (int64_t row = y * photo.side / SIDE; row * SIDE < (y + 1) * photo.side; row++) {
        for (int64_t column = x * photo.side / SIDE; column * SIDE < (x + 1) * photo.side;
             column++) {
            sum += (float)photo.corner[(row * photo.photo_width + column) * 3 + channel];
            count++;
        }
    }
    return sum / count;
}

/* Shrinks the photo's central square to the network's size, in ImageNet's units. */
static void read_photo(const char *path, float image[3][SIDE][SIDE]) {
    static const float mean[3] = {0.485F, 0.456F, 0.406F};
    static const float deviation[3] = {0.229F, 0.224F, 0.225F};
    int width;
    int height;
    stbi_uc *pixels = stbi_load(path, &width, &height, NULL, 3);
    if (!pixels)
        quit("%s: %s", path, stbi_failure_reason());

    int64_t side = width < height ? width : height;
    square photo = {pixels + ((height - side) / 2 * width + (width - side) / 2) * 3, side, width};
    for (int channel = 0; channel < 3; channel++)
        for (int y = 0; y < SIDE; y++)
            for (int x = 0; x < SIDE; x++)
                image[channel][y][x] =
                    (average(photo, channel, y, x) / 255 - mean[channel]) / deviation[channel];

    stbi_image_free(pixels);
}

static void print_partitions(bp_graph *graph) {
    for (uint32_t i = 0; bp_graph_partition(graph, i); i++) {
        const bp_partition_report *part = bp_graph_partition(graph, i);
        (void)fprintf(stderr, "%u nodes ran on %s\n", part->node_count, part->device);
    }
}

static void classify(network *net, float image[3][SIDE][SIDE], long shown) {
    bp_graph *graph = net->graph;
    bp_value input = bp_graph_input(graph, BP_TYPE_F32, bp_shape3(3, SIDE, SIDE));
    bp_value logits = bp_graph_output(graph, resnet18(net, input));
    bp_value chances = bp_graph_output(graph, bp_unary(graph, BP_OP_SOFTMAX, logits));
    bp_value order = bp_graph_output(graph, bp_argsort(graph, logits, 1));

    check(bp_graph_bind(graph, input, image, sizeof(float[3][SIDE][SIDE]), &error));
    check(bp_graph_run(graph, &error));
    print_partitions(graph);

    const float *logit = bp_graph_result(graph, logits);
    const float *chance = bp_graph_result(graph, chances);
    const int32_t *best = bp_graph_result(graph, order);
    for (long i = 0; i < shown; i++)
        printf("%3d %10.6f %5.1f%%\n", best[i], logit[best[i]], 100 * chance[best[i]]);
}

int main(int argc, char **argv) {
    char *rest = "";
    long shown = 5;
    if (argc == 4)
        shown = strtol(argv[3], &rest, 10);
    if (argc < 3 || argc > 4 || *rest || shown < 1 || shown > CLASSES) {
        (void)fputs("Usage: classify WEIGHTS.safetensors PHOTO [COUNT]\nPrints the COUNT likeliest "
                    "of ImageNet's 1000 classes (5): number, logit and chance.\n",
                    stderr);
        return 2;
    }

    static float image[3][SIDE][SIDE];
    network net = {0};
    open_weights(&net, argv[1]);
    read_photo(argv[2], image);

    bp_host *host;
    check(bp_host_open(NULL, &host, &error));
    check(bp_session_create(host, &net.session, &error));
    check(bp_graph_create(net.session, &net.graph, &error));

    classify(&net, image, shown);

    bp_graph_destroy(net.graph);
    bp_session_destroy(net.session);
    bp_host_close(host);
    json_decref(net.index);
    return 0;
}
