// How Gradplan stands in one run: its speed-ups, and what there is to say about the run.
#ifndef BENCH_REPORT_STANDING_H
#define BENCH_REPORT_STANDING_H

#include <jansson.h>
#include <stdbool.h>

// The backend that ratios are taken against: cpu, or the next best of Gradplan's that is in the
// run, or else its first.
const char *standing_subject(const json_t *run);

typedef struct speedup {
  const json_t *own, *rival; // results, or NULL
  double ratio;              // of the medians, above 1 if `own` is faster; NaN if either has none
  double low, high;          // the same from opposite quartiles
} speedup;

// The subject's speed-up on a case over the backend `rival`, or for NULL, over the fastest peer.
speedup standing_speedup(const json_t *run, const char *name, const char *rival);

// "met" or "missed" for a case with a target. For any other, "behind" if it is slower by more than
// the noise. Else "".
const char *standing_verdict(speedup over_fastest_peer);

// Lists of sentences: the machine and the versions; the headline mean, skips and failures.
json_t *standing_setting(const json_t *run);
json_t *standing_notes(const json_t *run, bool explain_failures);

#endif
