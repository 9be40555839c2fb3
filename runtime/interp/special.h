// The functions of IR_MATHS that libm lacks, or that write to a global there.
#ifndef RUNTIME_INTERP_SPECIAL_H
#define RUNTIME_INTERP_SPECIAL_H

#include <math.h>

double interp_lgamma(double x);
double interp_digamma(double x);
double interp_erfinv(double x);

// NOLINTBEGIN(readability-identifier-naming): the table has the functions' names
#define lgamma interp_lgamma
#define digamma interp_digamma
#define erfinv interp_erfinv
// NOLINTEND(readability-identifier-naming)

#endif
