/* Classifies a photo with ResNet-18, on the plain graph API. The weights are a safetensors file
 * with PyTorch's names, such as that of timm/resnet18.a1_in1k. SPDX-License-Identifier: MIT */
#include <backplane/backplane.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stb_image.h>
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

static void check(bp_status status) {
    if (status != BP_OK) {
        (void)fprintf(stderr, "classify: %s\n", error.message);
        exit(1);
    }
}

#define REQUIRE(condition, ...)                                                                    \
    check((condition) ? BP_OK : (bp_fail(&error, 0, __VA_ARGS__), BP_INVALID))

/* The file is the length of a JSON index, the index, and the data. It stays mapped. */
static void open_weights(network *net, const char *path) {
    int file = open(path, O_RDONLY);
    REQUIRE(file >= 0, "%s: %s", path, strerror(errno));
    uint64_t size = (uint64_t)lseek(file, 0, SEEK_END);
    const uint64_t *length = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    REQUIRE(length != MAP_FAILED && size > 8 && *length < size - 8 &&
                (net->index = json_loadb((const char *)(length + 1), *length, 0, NULL)),
            "%s isn't a safetensors file", path);
    net->data = (const char *)(length + 1) + *length;
    net->data_bytes = size - 8 - *length;
}

static bp_value weight(network *net, const char *layer, const char *part, bp_shape shape) {
    char name[96];
    (void)snprintf(name, sizeof name, "%s.%s", layer, part);
    const char *type;
    json_int_t start, end;
    REQUIRE(json_unpack(json_object_get(net->index, name), "{ss s[II]}", "dtype", &type,
                        "data_offsets", &start, &end) == 0 &&
                strcmp(type, "F32") == 0 && start >= 0 && (uint64_t)end <= net->data_bytes &&
                end - start == shape.dim[2] * shape.dim[3] * 4,
            "the weights lack ResNet-18's %s, in f32", name);
    bp_source source = {.size = sizeof source, .data = net->data + start};
    bp_resource id;
    check(bp_session_add_weight(net->session, name, BP_TYPE_F32, shape, &source, &id, &error));
    return bp_graph_use(net->graph, id);
}

/* A convolution is a product with the image's patches. It is followed by batch normalization.
 * Both x and the result are [1, channels, height, width]. */
static bp_value convolve(network *net, bp_value x, const char *layer, const char *norm,
                         int64_t channels, uint32_t size, uint32_t stride) {
    bp_graph *g = net->graph;
    bp_window_params window = {{size, size}, {stride, stride}, {size / 2, size / 2}, {1, 1}};
    bp_shape kernels = bp_shape2(channels, bp_graph_shape(g, x).dim[1] * size * size),
             vector = bp_shape1(channels);
    bp_value patches = bp_window(g, BP_OP_IM2COL, x, window),
             filters = weight(net, layer, "weight", kernels);
    x = bp_matmul(g, patches, filters, BP_PRECISION_F32);
    bp_value variance = bp_scale(g, weight(net, norm, "running_var", vector), 1, 1e-5F);
    bp_value gain = bp_binary(g, BP_OP_DIV, weight(net, norm, "weight", vector),
                              bp_unary(g, BP_OP_SQRT, variance));
    x = bp_binary(g, BP_OP_SUB, x, weight(net, norm, "running_mean", vector));
    x = bp_binary(g, BP_OP_MUL, x, gain);
    x = bp_binary(g, BP_OP_ADD, x, weight(net, norm, "bias", vector));
    check(bp_graph_status(g, &error));
    return bp_transpose(g, bp_transpose(g, x, 1, 3), 2, 3);
}

static bp_value residual_block(network *net, bp_value x, int stage, int block) {
    static const char *const parts[] = {"conv1", "bn1",          "conv2",
                                        "bn2",   "downsample.0", "downsample.1"};
    char names[6][64];
    for (int i = 0; i < 6; i++)
        (void)snprintf(names[i], sizeof names[i], "layer%d.%d.%s", stage, block, parts[i]);
    int64_t channels = 32 << stage;
    uint32_t stride = stage > 1 && block == 0 ? 2 : 1;
    bp_value y = convolve(net, x, names[0], names[1], channels, 3, stride);
    y = convolve(net, bp_unary(net->graph, BP_OP_RELU, y), names[2], names[3], channels, 3, 1);
    if (stride > 1)
        x = convolve(net, x, names[4], names[5], channels, 1, stride);
    return bp_unary(net->graph, BP_OP_RELU, bp_binary(net->graph, BP_OP_ADD, x, y));
}

static bp_value resnet18(network *net, bp_value image) {
    bp_graph *g = net->graph;
    bp_value x = bp_unary(g, BP_OP_RELU, convolve(net, image, "conv1", "bn1", 64, 7, 2));
    x = bp_window(g, BP_OP_MAX_POOL, x, (bp_window_params){{3, 3}, {2, 2}, {1, 1}, {1, 1}});
    for (int block = 0; block < 8; block++)
        x = residual_block(net, x, 1 + block / 2, block % 2);
    x = bp_window(g, BP_OP_AVG_POOL, x, (bp_window_params){.size = {7, 7}});
    x = bp_matmul(g, bp_reshape(g, x, bp_shape1(512)),
                  weight(net, "fc", "weight", bp_shape2(CLASSES, 512)), BP_PRECISION_F32);
    return bp_binary(g, BP_OP_ADD, x, weight(net, "fc", "bias", bp_shape1(CLASSES)));
}

/* Averages the photo's central square down to the network's size, in ImageNet's units. */
static void read_photo(const char *path, float image[3][SIDE][SIDE]) {
    static const float mean[3] = {0.485F, 0.456F, 0.406F}, deviation[3] = {0.229F, 0.224F, 0.225F};
    int width, height;
    stbi_uc *pixels = stbi_load(path, &width, &height, NULL, 3);
    REQUIRE(pixels, "%s: %s", path, stbi_failure_reason());
    int64_t square = width < height ? width : height;
    const stbi_uc *corner = pixels + ((height - square) / 2 * width + (width - square) / 2) * 3;
    for (int i = 0; i < 3 * SIDE * SIDE; i++) {
        int channel = i / SIDE / SIDE, y = i / SIDE % SIDE, x = i % SIDE;
        float sum = 0, count = 0;
        for (int64_t row = y * square / SIDE; row * SIDE < (y + 1) * square; row++) {
            for (int64_t column = x * square / SIDE; column * SIDE < (x + 1) * square; column++) {
                sum += (float)corner[(row * width + column) * 3 + channel];
                count++;
            }
        }
        image[channel][y][x] = (sum / count / 255 - mean[channel]) / deviation[channel];
    }
    stbi_image_free(pixels);
}

int main(int argc, char **argv) {
    char *rest = "";
    long shown = argc == 4 ? strtol(argv[3], &rest, 10) : 5;
    if (argc < 3 || argc > 4 || *rest || shown < 1 || shown > CLASSES) {
        (void)fputs("Usage: classify WEIGHTS.safetensors PHOTO [COUNT]\nPrints the COUNT likeliest "
                    "of ImageNet's 1000 classes (5): number, logit and chance.\n",
                    stderr);
        return 2;
    }
    static float image[3][SIDE][SIDE];
    network net = {0};
    bp_host *host;
    open_weights(&net, argv[1]);
    read_photo(argv[2], image);
    check(bp_host_open(NULL, &host, &error));
    check(bp_session_create(host, &net.session, &error));
    check(bp_graph_create(net.session, &net.graph, &error));

    bp_graph *g = net.graph;
    bp_value input = bp_graph_input(g, BP_TYPE_F32, bp_shape3(3, SIDE, SIDE));
    bp_value logits = bp_graph_output(g, resnet18(&net, input));
    bp_value chances = bp_graph_output(g, bp_unary(g, BP_OP_SOFTMAX, logits));
    bp_value order = bp_graph_output(g, bp_argsort(g, logits, 1));
    check(bp_graph_bind(g, input, image, sizeof image, &error));
    check(bp_graph_run(g, &error));

    const bp_partition_report *part;
    for (uint32_t i = 0; (part = bp_graph_partition(g, i)); i++)
        (void)fprintf(stderr, "%u nodes ran on %s\n", part->node_count, part->device);
    const float *logit = bp_graph_result(g, logits), *chance = bp_graph_result(g, chances);
    const int32_t *best = bp_graph_result(g, order);
    for (long i = 0; i < shown; i++)
        printf("%3d %10.6f %5.1f%%\n", best[i], logit[best[i]], 100 * chance[best[i]]);

    bp_graph_destroy(g);
    bp_session_destroy(net.session);
    bp_host_close(host);
    json_decref(net.index);
    return 0;
}
