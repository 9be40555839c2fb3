// A small convolutional network for Fashion-MNIST, as two entries of one graph.
#ifndef FASHION_MNIST_NETWORK_H
#define FASHION_MNIST_NETWORK_H

#include <gradplan.h>

enum { BATCH = 64, CLASSES = 10 };

// From "images" and "labels", one of `steps` steps of training, which gives "loss".
plan_entry *record_training(plan_graph *g, int steps);
// From "images", each one's class, as "guesses".
plan_entry *record_guessing(plan_graph *g);

#endif
