// Exports the Fashion-MNIST network's training step and its classifier, as the build's first stage.
//
//   fashion_mnist_export [CPU]
//
// It writes training_step.o, classifier.o and their headers to the current folder.
#include "../example.h"
#include "../fashion_mnist/training.h"

enum { TRAINING_IMAGES = 60000 };

int main(int argc, char **argv) {
  plan_export_options how = plan_export_options_default();
  how.cpu = argc > 1 ? argv[1] : "native";
  plan_graph *g = plan_graph_new();
  int steps = EPOCHS * ((TRAINING_IMAGES + BATCH - 1) / BATCH); // over which the rate decays
  check(plan_export(record_training(g, steps), "training_step.o", NULL, &how, &err) == PLAN_OK);
  check(plan_export(record_guessing(g), "classifier.o", NULL, &how, &err) == PLAN_OK);
  plan_graph_free(g);
  return 0;
}
