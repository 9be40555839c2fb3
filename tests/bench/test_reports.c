// `compare` and `report`, on results files whose ratios are known.
#include "tests/bench/shell.h"

// A result with samples at the median and at `spread` of it to either side.
static const char *timed(const char *name, const char *backend, double median, double spread,
                         const char *more) {
  double low = median * (1 - spread), high = median * (1 + spread);
  return test_printf("{\"name\": \"%s\", \"backend\": \"%s\", \"median_us\": %g, "
                     "\"samples_us\": [%g, %g, %g, %g, %g]%s}",
                     name, backend, median, high, low, median, low, high, more);
}

static const char *failed(const char *name, const char *reason) {
  return test_printf("{\"name\": \"%s\", \"backend\": \"cpu\", \"status\": \"failed\", "
                     "\"reason\": \"%s\"}",
                     name, reason);
}

// `results` ends with NULL.
static void write_run(const char *file, const char *cpu, const char *const *results) {
  const char *list = *results;
  while (*++results) list = test_printf("%s,\n%s", list, *results);
  write_text(file, test_printf("{\"version\": 1, \"system\": {\"cpu\": \"%s\"}, \"results\": [%s]}",
                               cpu, list));
}

#define RUN(file, cpu, ...) write_run(file, cpu, (const char *const[]){__VA_ARGS__, NULL})

static void write_wins_and_losses(void) {
  RUN("a.json", "Zen", timed("s/win", "cpu", 10, 0, ", \"target\": 3, \"floor_us\": 8"),
      timed("s/win", "torch", 90, 0, ""), timed("s/win", "jax", 80, 0, ""),
      timed("s/short", "cpu", 10, 0, ", \"target\": 3"), timed("s/short", "jax", 20, 0, ""),
      timed("s/loss", "cpu", 40, 0.1, ""), timed("s/loss", "torch", 20, 0.1, ""),
      timed("s/minor", "cpu", 21, 0.1, ", \"headline\": false"),
      timed("s/minor", "torch", 20, 0.1, ""), failed("s/broken", "it broke"));
}

TEST(markdown_shows_wins_and_losses) {
  write_wins_and_losses();
  const char *out = shell_expect(0, "gradplan-bench report a.json").out;
  ASSERT_CONTAINS(out, "| case | cpu | torch | jax | speed-up | target | floor | vs floor |\n");
  ASSERT_CONTAINS(out, "| s/win | 10.0 | 90.0 | 80.0 | 8.00× | 3× met | 8.00 | 1.25× |\n");
  ASSERT_CONTAINS(out, "| s/short | 10.0 |  | 20.0 | 2.00× | 3× missed |");
  ASSERT_CONTAINS(out, "| s/loss | 40.0 | 20.0 |  | 0.50× | behind |");
  ASSERT_CONTAINS(out, "| s/minor | 21.0 | 20.0 |  | 0.95× |  |");
  ASSERT_CONTAINS(out, "| s/broken | FAILED |");
  ASSERT_CONTAINS(out, "FAILED s/broken on cpu: it broke");
  ASSERT_CONTAINS(out, "speed-up of 2.00× on the 3 headline cases, and is ahead on 2.");
}

TEST(each_suite_has_its_own_mean) {
  const char *aim = ", \"mean_target\": 3";
  RUN("a.json", "Zen", timed("s/a", "cpu", 10, 0, aim), timed("s/a", "jax", 20, 0, aim),
      timed("s/b", "cpu", 10, 0, aim), timed("s/b", "jax", 80, 0, aim),
      timed("s/other", "cpu", 10, 0, ""), timed("s/other", "jax", 1, 0, ""),
      timed("st/a", "cpu", 10, 0, aim), timed("st/a", "jax", 10, 0, aim),
      timed("st/b", "cpu", 10, 0, aim), timed("st/b", "jax", 40, 0, aim));
  const char *out = shell_expect(0, "gradplan-bench report a.json").out;
  ck_assert_int_eq(count_of(out, "2 cases of s is 4.00× (target: 3×, met)"), 1);
  ck_assert_int_eq(count_of(out, "2 cases of st is 2.00× (target: 3×, missed)"), 1);
}

TEST(noisy_times_are_pointed_out) {
  RUN("a.json", "Zen", timed("s/a", "cpu", 10, 0.1, ""), timed("s/a", "jax", 10, 0.2, ""));
  ASSERT_CONTAINS(shell_expect(0, "gradplan-bench report a.json").out, "1 of 2 times vary by more");
}

TEST(html_has_a_bar_for_each_speedup_and_needs_nothing_else) {
  write_wins_and_losses();
  shell_expect(0, "gradplan-bench report a.json -o a.html");
  const char *page = read_text("a.html");
  // Over the fastest peer, the axis runs from 1/4 to 8: 20% a doubling, with 1 at 40%.
  ASSERT_CONTAINS(page, "\"bar\" style=\"left:40.00%;width:60.00%\"");
  ASSERT_CONTAINS(page, "\"bar loss\" style=\"left:20.00%;width:20.00%\"");
  ASSERT_CONTAINS(page, "\"spread\" style=\"left:14.21%;width:11.58%\""); // 18/44 to 22/36
  ck_assert_int_eq(count_of(page, "class=\"spread\""), 4 + 3 + 2);
  ck_assert_int_eq(count_of(page, "class=\"target\""), 2);
  const char *fetches[] = {"<script", "<link", "src=", "href=", "url(", "@import"};
  for (size_t i = 0; i < sizeof fetches / sizeof *fetches; i++)
    ck_assert_int_eq(count_of(page, fetches[i]), 0);
}

TEST(text_from_a_file_stays_text) {
  const char *text = "<b x='1'>&lt;\\\"|[a](b)\\n\\u001b[2J\\u009b";
  RUN("a.json", text, timed(text, "cpu", 1, 0, ""), timed(text, "jax", 2, 0, ""),
      timed(text, text, 3, 0, ""), failed("s/broken", text));
  RUN("b.json", text, timed(text, text, 9, 0, ""));

  const char *page = shell_expect(0, "gradplan-bench report a.json b.json --format html").out;
  ASSERT_CONTAINS(page, "&#60;b x=&#39;1&#39;&#62;&#38;lt;&#34;|[a](b)  [2J ");
  ck_assert_int_eq(count_of(page, "<b ") + count_of(page, "&lt;"), 0);

  const char *markdown = shell_expect(0, "gradplan-bench report a.json").out;
  ASSERT_CONTAINS(markdown, "| \\<b x='1'\\>\\&lt;\"\\|\\[a\\](b)  \\[2J  | 1.00 |");
  ck_assert_int_eq(count_of(markdown, "<b"), count_of(markdown, "\\<b"));

  const char *changes = shell_expect(0, "gradplan-bench compare a.json b.json").out;
  ck_assert_int_eq(count_of(changes, "\x1b") + count_of(changes, "\xc2\x9b"), 0);
}

TEST(compare_shows_what_is_beyond_the_noise) {
  RUN("a.json", "Zen", timed("s/slower", "cpu", 10, 0.1, ""), timed("s/faster", "cpu", 10, 0.1, ""),
      timed("s/faster", "jax", 20, 0, ""), timed("s/noisy", "cpu", 10, 0.3, ""),
      timed("s/drift", "cpu", 10, 0, ""), timed("s/gone", "cpu", 1, 0, ""),
      timed("s/broken", "cpu", 1, 0, ""),
      timed("s/resized", "cpu", 1, 0, ", \"shapes\": {\"x\": [1]}"));
  RUN("b.json", "Neoverse", timed("s/slower", "cpu", 15, 0.1, ""),
      timed("s/faster", "cpu", 5, 0.1, ""), timed("s/faster", "jax", 20, 0, ""),
      timed("s/noisy", "cpu", 15, 0.3, ""), timed("s/drift", "cpu", 10.3, 0, ""),
      timed("s/new", "cpu", 1, 0, ""), failed("s/broken", "no"),
      timed("s/resized", "cpu", 9, 0, ", \"shapes\": {\"x\": [9]}"));

  const char *out = shell_expect(0, "gradplan-bench compare a.json b.json").out;
  ck_assert_str_eq(line_with(out, "s/slower", ""), "s/slower cpu slower 10.0 15.0 1.50×");
  ck_assert_str_eq(line_with(out, "s/faster", ""),
                   "s/faster cpu faster 10.0 5.00 0.50× 2.00× 4.00×");
  ASSERT_CONTAINS(line_with(out, "s/gone", ""), "only in A");
  ASSERT_CONTAINS(line_with(out, "s/new", ""), "only in B");
  ASSERT_CONTAINS(line_with(out, "s/broken", ""), "now FAILED");
  ASSERT_CONTAINS(line_with(out, "s/resized", ""), "another size");
  ASSERT_CONTAINS(out, "The runs differ in their cpu.");
  ASSERT_CONTAINS(out, "6 changed, 3 within the noise.");
  ck_assert_str_eq(shell_expect(0, "gradplan-bench compare a.json a.json").out,
                   "0 changed, 8 within the noise.\n");
}

TEST(a_whole_number_may_be_written_with_a_point) {
  RUN("a.json", "Zen", timed("s/a", "cpu", 1, 0, ", \"shapes\": {\"x\": [2]}"));
  RUN("b.json", "Zen", timed("s/a", "cpu", 1, 0, ", \"shapes\": {\"x\": [2.0]}"));
  ASSERT_CONTAINS(shell_expect(0, "gradplan-bench compare a.json b.json").out, "0 changed");
}

#define WITH_RESULTS(list) "{\"system\": {}, \"results\": [" list "]}"
#define NAMED "\"name\": \"s/a\", \"backend\": \"cpu\""

static const struct {
  const char *text;
  int status;
  const char *message;
} files[] = {
    {"\xEF\xBB\xBF" WITH_RESULTS("{" NAMED ", \"median_us\": 2}") "\r\n", 0, "| s/a | 2.00 |"},
    {WITH_RESULTS(""), 0, "No results."},
    {"", 1, "a.json:1:0: expected JSON"},
    {"{\"system\": {},\n\"results\": [{", 1, "a.json:2:13: expected JSON"},
    {"[]", 1, "a.json is no results file"},
    {"{\"version\": 2, \"runs\": []}", 3, "format version 2"},
    {WITH_RESULTS("3"), 1, "results[0] needs the strings"},
    {WITH_RESULTS("{" NAMED ", \"median_us\": \"2\"}"), 1, "a positive number as \"median_us\""},
    {WITH_RESULTS("{" NAMED ", \"median_us\": 2, \"samples_us\": [-1]}"), 1, "positive numbers in"},
    {WITH_RESULTS("{" NAMED ", \"status\": \"fine\"}"), 1, "not ok, failed or skipped"},
    {WITH_RESULTS("{" NAMED ", \"median_us\": 2}, {" NAMED "}"), 1, "results[1] repeats"},
};

TEST_ROWS(files_are_read_or_refused_with_the_reason, sizeof files / sizeof *files) {
  write_text("a.json", files[row].text);
  outcome o = shell_expect(files[row].status, "gradplan-bench report a.json");
  ASSERT_CONTAINS(o.status ? o.err : o.out, files[row].message);
}
