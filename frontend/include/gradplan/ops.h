#ifndef GRADPLAN_OPS_H
#define GRADPLAN_OPS_H

#include <gradplan/graph.h>

#endif
