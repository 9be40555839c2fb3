// Speed-ups as bars from 1x on a logarithmic axis, in HTML and CSS alone.
#include "report/chart.h"

#include "report/standing.h"
#include "results.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_TICKS = 8, MAX_POWER = 30 };

const char chart_style[] =
    "summary{cursor:pointer;font-weight:600;padding:.4em 0}\n"
    ".chart{display:grid;grid-template-columns:fit-content(35%) 1fr fit-content(25%);"
    "column-gap:1.2em;font-size:.85em;margin:.4em 0 1.2em;overflow-wrap:anywhere}\n"
    ".track{position:relative;min-height:1.6em}\n"
    ".track>*{position:absolute;box-sizing:border-box}\n"
    ".tick{transform:translateX(-50%);color:var(--faint);white-space:nowrap}\n"
    ".grid{top:0;bottom:0;border-left:1px solid var(--line)}\n"
    ".grid.one{border-color:var(--faint)}\n"
    ".bar{top:18%;bottom:18%;background:#3b82c4}\n"
    ".bar.loss{background:#e0812c}\n"
    ".spread{top:32%;bottom:32%;border:solid var(--ink);border-width:0 1px;"
    "background:linear-gradient(var(--ink),var(--ink)) center/100% 1px no-repeat}\n"
    ".target{top:6%;bottom:6%;margin-left:-1px;border-left:3px solid #1a9850}\n"
    ".chart small{color:var(--faint)}\n";

// From 2^low to 2^high, with a tick at every `step` powers.
typedef struct axis {
  int low, high, step;
} axis;

static double power_of(double ratio) { return fmin(fmax(log2(ratio), -MAX_POWER), MAX_POWER); }

// In percent of the track.
static double place(axis a, double ratio) {
  return 100 * (power_of(ratio) - a.low) / (a.high - a.low);
}

// Targets are for the fastest peer only.
static double target_of(speedup s, const char *rival) {
  double target = number_at(s.own, "target");
  return !rival && target > 0 ? target : NAN;
}

// A step of 0 means that there is nothing to show.
static axis fit_axis(const json_t *run, json_t *names, const char *rival) {
  double low = 1, high = 2;
  bool any = false;
  const char *name;
  json_t *unused;
  json_object_foreach(names, name, unused) {
    speedup s = standing_speedup(run, name, rival);
    if (isnan(s.ratio)) continue;
    low = fmin(low, fmin(s.low, s.ratio));
    high = fmax(high, fmax(fmax(s.high, s.ratio), target_of(s, rival)));
    any = true;
  }
  axis a = {(int)floor(power_of(low)), (int)ceil(power_of(high))};
  a.step = any ? (a.high - a.low + MAX_TICKS - 1) / MAX_TICKS : 0;
  return a;
}

static void write_span(const page *p, const char *class, double from, double to) {
  fprintf(p->out, "<i class=\"%s\" style=\"left:%.2f%%;width:%.2f%%\"></i>", class, fmin(from, to),
          fabs(to - from));
}

static void write_ticks(const page *p, axis a) {
  fputs("<div></div><div class=track>", p->out);
  for (int power = a.low / a.step * a.step; power <= a.high; power += a.step)
    fprintf(p->out, "<span class=tick style=\"left:%.2f%%\">%s%.0f×</span>", place(a, exp2(power)),
            power < 0 ? "1/" : "", exp2(abs(power)));
  fputs("</div><div></div>\n", p->out);
}

static void write_bar(const page *p, axis a, speedup s, const char *rival) {
  fputs("<div>", p->out);
  page_text(p, text_at(s.own, "name"));
  fprintf(p->out, "</div><div class=track title=\"%s× to %s×\">", figure(s.low).text,
          figure(s.high).text);
  for (int power = a.low / a.step * a.step; power <= a.high; power += a.step)
    write_span(p, power ? "grid" : "grid one", place(a, exp2(power)), place(a, exp2(power)));
  write_span(p, s.ratio < 1 ? "bar loss" : "bar", place(a, 1), place(a, s.ratio));
  double target = target_of(s, rival);
  if (!isnan(target)) write_span(p, "target", place(a, target), place(a, target));
  write_span(p, "spread", place(a, s.low), place(a, s.high));

  fprintf(p->out, "</div><div>%s× <small>", figure(s.ratio).text);
  if (!rival) page_text(p, text_at(s.rival, "backend"));
  fputs("</small></div>\n", p->out);
}

bool chart_speedups(const page *p, const json_t *run, const char *rival, bool unfolded) {
  json_t *names = results_distinct(run, "name"), *unused;
  axis a = fit_axis(run, names, rival);
  if (a.step) {
    fprintf(p->out, "<details%s><summary>", unfolded ? " open" : "");
    page_text(p, standing_subject(run));
    fputs(" over ", p->out);
    page_text(p, rival ? rival : "the fastest peer");
    fputs("</summary><div class=chart>\n", p->out);
    write_ticks(p, a);
    const char *name;
    json_object_foreach(names, name, unused) {
      speedup s = standing_speedup(run, name, rival);
      if (!isnan(s.ratio)) write_bar(p, a, s, rival);
    }
    fputs("</div></details>\n", p->out);
  }
  json_decref(names);
  return a.step != 0;
}
