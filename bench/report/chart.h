// The charts of the HTML report.
#ifndef BENCH_REPORT_CHART_H
#define BENCH_REPORT_CHART_H

#include "report/page.h"

// The style sheet that the charts need.
extern const char chart_style[];

// A bar for each case: the speed-up over the backend `rival`, or over the fastest peer if it is
// NULL. Writes nothing and returns false if no case has one.
bool chart_speedups(const page *p, const json_t *run, const char *rival, bool unfolded);

#endif
