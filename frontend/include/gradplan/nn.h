#ifndef GRADPLAN_NN_H
#define GRADPLAN_NN_H

#include <gradplan/graph.h>

#endif
