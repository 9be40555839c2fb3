// Feeding a data set to the network's plans. An error ends the program.
#ifndef FASHION_MNIST_TRAINING_H
#define FASHION_MNIST_TRAINING_H

#include "idx.h"
#include "network.h"

#define DEBIAN_FOLDER "/usr/share/datasets/fashion-mnist"
enum { EPOCHS = 2, QUICK_STEPS = 60 };

// One step on the batch that starts at order[first], or with no order at `first`. Returns the loss.
float train_step(const plan_t *plan, plan_state *state, const dataset *data, const int *order,
                 int first);
// Shuffles the data for each epoch, and shows its progress.
void train(const plan_t *plan, plan_state *state, const dataset *data, int steps);
// The share of the first `count` examples that are guessed right.
double accuracy(const plan_t *plan, plan_state *state, const dataset *data, int count);

#endif
