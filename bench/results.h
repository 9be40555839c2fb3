// Results files, and the statistics of one result. docs/benchmarks.md describes the format.
#ifndef BENCH_RESULTS_H
#define BENCH_RESULTS_H

#include <jansson.h>
#include <stdbool.h>

// A run with no results yet. It takes `system`.
json_t *results_new(json_t *system);

// These three say what is wrong on standard error. Loading returns an exit status.
int results_load(const char *path, json_t **out_run);
bool results_can_save(const char *path);
// A file is replaced in one step, so it is whole whenever the tool is stopped. A pipe or a device
// can be written only once, and waits for `is_last`.
bool results_save(const json_t *run, const char *path, bool is_last);

// The distinct values of a field of the results, in order, as the keys of a new object.
json_t *results_distinct(const json_t *run, const char *key);
// NULL if the run has no such result.
const json_t *results_find(const json_t *run, const char *name, const char *backend);

bool result_failed(const json_t *result);
bool result_skipped(const json_t *result);
// NaN unless the result exists and was timed.
double result_median(const json_t *result);
// The time that `fraction` of the samples are under; the median if there are none.
double result_quantile(const json_t *result, double fraction);
// Half the interquartile range, over the median.
double result_spread(const json_t *result);
// Adds the statistics of "samples_us", and the throughput.
void result_summarize(json_t *result);

#endif
