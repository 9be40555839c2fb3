// What this machine can do at best, and so the least time that a case can take.
#ifndef BENCH_DRIVER_MACHINE_H
#define BENCH_DRIVER_MACHINE_H

#include <jansson.h>
#include <stdbool.h>

// Keeps this process and its children to the first `threads` of the cores that it may use; 0 takes
// them all. Returns how many cores that is.
int machine_confine(int threads);

// Adds the FMA peak and the bandwidths, measured on `threads` threads, to `system`.
void machine_measure(json_t *system, int threads);

// The larger of the times that `flops` and `bytes` take at those rates; NaN if they are unknown.
double machine_floor_us(const json_t *system, double flops, double bytes, bool is_f64);

#endif
