#ifndef GRADPLAN_OPTIM_H
#define GRADPLAN_OPTIM_H

#include <gradplan/graph.h>

#endif
