// Fine-tunes a new head on a pretrained ResNet-18.
//
// FOLDER holds the model.safetensors of timm/resnet18.a1_in1k, or any checkpoint with torchvision's
// names. DATA is an .npz or safetensors file of `images`, u8 [count, height, width, 3], and their
// `labels`, counted from 0, in random order. The last batch is kept back to test with.
#include "example.h"

static const char usage[] = "usage: resnet18 FOLDER DATA HEAD [LOGITS]\n"
                            "Saves the new head to the file HEAD, and the old and the new head's "
                            "logits for the last batch\n"
                            "to LOGITS.\n";

#define BATCH 16
#define EPOCHS 3
#define LEARNING_RATE 0.05
#define IMAGENET_CLASSES 1000

static void check_that(bool holds, const char *complaint) {
  if (!holds) snprintf(err.message, sizeof err.message, "%s", complaint);
  check(holds);
}

static void *allocate(plan_shape shape, plan_dtype dtype) {
  void *memory = calloc((size_t)plan_shape_count(shape), plan_dtype_size(dtype));
  check_that(memory, "out of memory");
  return memory;
}

// ---- The model ----

// A convolution and a batch norm that keeps the statistics of ImageNet.
static plan_value conv_norm(plan_value x, const char *block, const char *conv, const char *norm,
                            int64_t channels, int64_t size, int64_t stride) {
  char name[64];
  plan_conv_options options = {
      .stride = PLAN_SHAPE(stride), .padding = PLAN_SHAPE(size / 2), .no_bias = true};
  snprintf(name, sizeof name, "%s%s", block, conv);
  x = plan_conv(x, name, channels, PLAN_SHAPE(size), &options);
  snprintf(name, sizeof name, "%s%s", block, norm);
  return plan_batch_norm(x, name, /*training*/ false, NULL);
}

static plan_value residual_block(plan_value x, int stage, int index) {
  char block[32];
  snprintf(block, sizeof block, "layer%d.%d.", stage, index);
  int64_t channels = 32 << stage, stride = stage > 1 && index == 0 ? 2 : 1;
  plan_value y = plan_relu(conv_norm(x, block, "conv1", "bn1", channels, 3, stride));
  y = conv_norm(y, block, "conv2", "bn2", channels, 3, 1);
  if (stride > 1) x = conv_norm(x, block, "downsample.0", "downsample.1", channels, 1, stride);
  return plan_relu(plan_add(x, y));
}

// u8 [batch, height, width, 3] to [batch, 512].
static plan_value features_of(plan_value images) {
  plan_graph *g = plan_value_graph(images);
  plan_value mean =
      plan_constant(g, PLAN_F32, PLAN_SHAPE(3), (const float[]){0.485F, 0.456F, 0.406F});
  plan_value deviation =
      plan_constant(g, PLAN_F32, PLAN_SHAPE(3), (const float[]){0.229F, 0.224F, 0.225F});
  plan_value x = plan_div(plan_cast(images, PLAN_F32), plan_scalar(g, 255));
  x = plan_permute(plan_div(plan_sub(x, mean), deviation), PLAN_AXES(0, 3, 1, 2));

  x = plan_relu(conv_norm(x, "", "conv1", "bn1", 64, 7, 2));
  x = plan_max_pool(x, PLAN_SHAPE(3),
                    &(plan_pool_options){.stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1)});
  for (int stage = 1; stage <= 4; stage++)
    x = residual_block(residual_block(x, stage, 0), stage, 1);
  return plan_mean_over(x, PLAN_AXES(2, 3), false);
}

// Everything but the new head and its optimizer must be in the file.
static plan_state *load_pretrained(const plan_graph *g, const char *folder) {
  char path[4096];
  snprintf(path, sizeof path, "%s/model.safetensors", folder);
  const plan_load_rule rules[] = {{PLAN_LOAD_ALLOW_MISSING, "head.*"},
                                  {PLAN_LOAD_ALLOW_MISSING, "optimizer.*"}};
  plan_load_options options = {rules, sizeof rules / sizeof *rules};
  plan_state *state = plan_state_new(g, 0, &err);
  check(state && plan_state_load(state, path, &options, &err) == PLAN_OK);
  return state;
}

// ---- The data ----

typedef struct data {
  uint8_t *images;
  int64_t *labels, batches, classes;
  plan_shape batch_shape;
} data;

static data read_data(const char *path) {
  plan_file *file = plan_file_open(path, &err);
  check(file);
  plan_shape shape = plan_file_find(file, "images").shape, list = PLAN_SHAPE(shape.dims[0]);
  check_that(shape.rank == 4 && shape.dims[3] == 3 && shape.dims[0] / BATCH >= 2,
             "the data needs `images` of shape [count, height, width, 3], and two batches of 16");
  data d = {allocate(shape, PLAN_U8), allocate(list, PLAN_I64), shape.dims[0] / BATCH, 0, shape};
  check(plan_file_read(file, "images", PLAN_U8, shape, d.images, &err) == PLAN_OK &&
        plan_file_read(file, "labels", PLAN_I64, list, d.labels, &err) == PLAN_OK);
  plan_file_close(file);
  for (int64_t i = 0; i < list.dims[0]; i++)
    if (d.labels[i] >= d.classes) d.classes = d.labels[i] + 1;
  d.batch_shape.dims[0] = BATCH;
  return d;
}

static void run(const plan_t *plan, plan_state *state, const data *d, int64_t batch,
                const plan_fetch *fetches, size_t fetch_count) {
  const uint8_t *images = d->images + batch * plan_shape_count(d->batch_shape);
  plan_feed feeds[] = {
      plan_feed_of("images", PLAN_U8, d->batch_shape, images),
      plan_feed_of("labels", PLAN_I64, PLAN_SHAPE(BATCH), d->labels + batch * BATCH)};
  check(plan_run(plan, state, feeds, 2, fetches, fetch_count, &err) == PLAN_OK);
}

// ---- Training and testing ----

static void train(const plan_t *step, plan_state *state, const data *d) {
  for (int epoch = 1; epoch <= EPOCHS; epoch++) {
    float loss, total = 0;
    plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
    for (int64_t batch = 0; batch < d->batches - 1; batch++) {
      run(step, state, d, batch, &fetch, 1);
      total += loss;
    }
    printf("epoch %d: loss %.5f\n", epoch, total / (double)(d->batches - 1));
  }
}

static void test(const plan_t *plan, plan_state *state, const data *d, const char *logits_path) {
  enum { HEADS = 2 };
  int64_t right;
  plan_feed logits[HEADS];
  plan_fetch fetches[HEADS + 1] = {[HEADS] = plan_fetch_of("right", PLAN_I64, PLAN_SCALAR, &right)};
  for (size_t i = 0; i < HEADS; i++) {
    plan_tensor_info out = plan_output_info(plan, i);
    fetches[i] = plan_fetch_of(out.name, out.dtype, out.shape, allocate(out.shape, out.dtype));
    logits[i] = plan_feed_of(out.name, out.dtype, out.shape, fetches[i].data);
  }
  run(plan, state, d, d->batches - 1, fetches, HEADS + 1);
  printf("right on %lld of %d unseen images\n", (long long)right, BATCH);
  check(!logits_path || plan_file_write(logits_path, logits, HEADS, NULL, &err) == PLAN_OK);
  for (size_t i = 0; i < HEADS; i++) free(fetches[i].data);
}

int main(int argc, char **argv) {
  if (argc != 4 && argc != 5) {
    fputs(usage, stderr);
    return 2;
  }
  data d = read_data(argv[2]);
  plan_graph *g = plan_graph_new();
  plan_value features = features_of(plan_input(g, "images", PLAN_U8, d.batch_shape));
  plan_value labels = plan_input(g, "labels", PLAN_I64, PLAN_SHAPE(BATCH));
  // A head that starts from zero starts from even odds.
  plan_init zeros = plan_init_of(PLAN_INIT_CONSTANT, 0, 0);
  plan_value weight =
      plan_param(g, "head.weight", PLAN_F32, PLAN_SHAPE(d.classes, plan_dim(features, 1)), zeros);
  plan_value bias = plan_param(g, "head.bias", PLAN_F32, PLAN_SHAPE(d.classes), zeros);
  plan_value logits = plan_linear_with(features, weight, bias);

  plan_entry *training = plan_entry_new(g), *testing = plan_entry_new(g);
  plan_value loss = plan_cross_entropy(logits, labels, NULL);
  plan_sgd_options sgd = plan_sgd_options_default();
  sgd.momentum = 0.9;
  sgd.common.prefix = "head."; // leave this out to train every layer
  plan_output(training, "loss", loss);
  plan_sgd(training, loss, plan_scalar(g, LEARNING_RATE), &sgd);
  plan_output(testing, "imagenet", plan_linear(features, "fc", IMAGENET_CLASSES, NULL));
  plan_output(testing, "head", logits);
  plan_output(testing, "right",
              plan_sum(plan_eq(plan_argmax_over(logits, PLAN_AXES(1), false), labels)));

  plan_t *step = compile(training, PLAN_AUTO), *evaluation = compile(testing, PLAN_AUTO);
  plan_state *state = load_pretrained(g, argv[1]);
  plan_graph_free(g);
  train(step, state, &d);
  test(evaluation, state, &d, argc == 5 ? argv[4] : NULL);
  check(plan_state_save(state, argv[3], &(plan_save_options){.prefix = "head."}, &err) == PLAN_OK);

  plan_state_free(state);
  plan_free(step);
  plan_free(evaluation);
  free(d.images);
  free(d.labels);
  return 0;
}
