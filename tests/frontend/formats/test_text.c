// The graph's text form. tests/frontend/cli saves and loads a model of every op.
#include "tests/support/files.h"

#include <locale.h>
#include <string.h>

static plan_error err;

static plan_entry *load(const char *text) {
  return plan_entry_load(test_graph(), test_write_text("model", text), &err);
}

static const char *saved(const plan_entry *entry) {
  ck_assert_msg(entry, "%s", err.message);
  const char *path = test_temp_path("saved");
  ASSERT_OK(plan_entry_save(entry, path, &err), err);
  return test_read_file(path, NULL);
}

static const char model[] =
    "gradplan graph 1\n"
    "%0 = variable \"w \\x22é\\x22\" trained init=6 data=[0.5,-2] : f32[2]\n"
    "%1 = constant data=[1,2,3] : i32[3]\n"
    "%2 = cast %1 : f32[3]\n"
    "%3 = scan %0 %2 count=3 carried=1 scanned=1 reverse : f32[2] {\n"
    "  %0 = arg : f32[2]\n"
    "  %1 = arg : f32[]\n"
    "  %2 = reshape %1 : f32[1]\n"
    "  %3 = pad %2 step=[1] value=0.25 : f32[2]\n"
    "  %4 = mul %0 %3 : f32[2]\n"
    "  %5 = output %4 : f32[2]\n"
    "}\n"
    "%4 = result %3 : f32[2]\n"
    "%5 = output \"y\" %4 : f32[2]\n"
    "%6 = assign %0 %4 : f32[2]\n"
    "end\n";

TEST_BACKENDS(a_loaded_entry_is_an_ordinary_one) {
  plan_entry *entry = load(model);
  ck_assert_str_eq(saved(entry), model);
  ck_assert_str_eq(plan_entry_output_name(entry, 0), "y");
  ck_assert_ptr_null(plan_entry_output_name(entry, 1));
  plan_value y = plan_find_output(entry, "y"), w = plan_find_variable(test_graph(), "w \"é\""), dw;
  plan_grad(plan_sum(y), &w, 1, &dw);
  ASSERT_VALUES(test_eval(y), 3, -0.03125);
  ASSERT_VALUES(test_eval(dw), 6, 0.015625);
  ck_assert_ptr_nonnull(load(model));
  ck_assert_ptr_eq(plan_find_variable(test_graph(), "w \"é\"").handle, w.handle);
}

TEST(an_input_that_is_never_read_may_still_be_fed) {
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_new(g);
  plan_input(g, "spare", PLAN_F32, PLAN_SCALAR);
  plan_output(entry, "y", plan_neg(plan_input(g, "x", PLAN_F32, PLAN_SCALAR)));
  plan_t *plan = plan_lower(load(saved(entry)), &(plan_options){.backend = PLAN_INTERP}, &err);
  float x = 2, y = 0;
  plan_feed feeds[] = {plan_feed_of("spare", PLAN_F32, PLAN_SCALAR, &x),
                       plan_feed_of("x", PLAN_F32, PLAN_SCALAR, &x)};
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SCALAR, &y);
  ASSERT_OK(plan_run(plan, NULL, feeds, 2, &fetch, 1, &err), err);
  ck_assert(y == -2 && plan_input_count(plan) == 1);
  plan_free(plan);
  plan_graph_free(g);
}

TEST(spaces_line_ends_and_comments_do_not_matter) {
  char *messy = test_alloc(8 * sizeof model),
       *end = stpcpy(messy, "\xEF\xBB\xBF # a model\r\n\r\n");
  bool quoted = false;
  for (const char *c = model; *c; c++) {
    quoted ^= *c == '"';
    if (*c == '\n')
      end = stpcpy(end, " \t\r\n");
    else
      end = stpcpy(end, test_printf(!quoted && strchr("=,[]", *c) ? "\t%c\xC2\xA0" : "%c", *c));
  }
  ck_assert_str_eq(saved(load(messy)), model);
}

TEST(constants_keep_their_bits_under_a_decimal_comma) {
  test_use_decimal_comma();
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_new(g);
  unsigned char *data[16];
  for (int i = 0; i < 16; i++) {
    plan_dtype dtype = (plan_dtype)(i % 8);
    data[i] = test_alloc(8 * 3000);
    for (int j = 0; j < 8 * 3000; j++)
      data[i][j] = test_random_bits() & (dtype == PLAN_BOOL ? 1 : 255);
    plan_output(entry, test_printf("%d", i),
                plan_constant(g, dtype, PLAN_SHAPE(i < 8 ? 16 : 3000), data[i]));
  }
  const double awkward[] = {1.0 / 3, -0.0, 5e-324, 1.7976931348623157e308, -INFINITY, NAN};
  for (int i = 0; i < 6; i++) plan_output(entry, test_printf("x%d", i), plan_scalar(g, awkward[i]));
  plan_entry *loaded = load(saved(entry));
  plan_graph_free(g);
  for (int i = 0; i < 22; i++) {
    test_tensor back =
        test_eval(plan_find_output(loaded, plan_entry_output_name(loaded, (size_t)i)));
    const void *expected = i < 16 ? (void *)data[i] : &awkward[i - 16];
    ck_assert_msg(!memcmp(back.data, expected, back.count * plan_dtype_size(back.dtype)), "%d", i);
  }
  setlocale(LC_NUMERIC, "C");
}

#define START "gradplan graph 1\n%x = input \"x\" : f32[2]\n"
#define HEADS START "%q = fill : f32[4,2,3]\n%k = fill : f32[2,5,3]\n%p = fill : i64[2,1,1]\n"

static const struct {
  const char *text;
  plan_status code;
  const char *part;
} faults[] = {
    {"", PLAN_BAD_FORMAT, "model:1:1: truncated"},
    {"\xFF\xFEg", PLAN_BAD_FORMAT, "UTF-16"},
    {"gradplan graph 2", PLAN_UNSUPPORTED, "1:16: got version 2"},
    {START, PLAN_BAD_FORMAT, "3:1: truncated: the text ends, expected a node or `end`"},
    {START "end end", PLAN_BAD_FORMAT, "3:5: got `end`"},
    {START "\r\n\r%y = exq %x", PLAN_UNSUPPORTED, "5:6: this Gradplan has no op `exq`"},
    {START "%y = ex", PLAN_BAD_FORMAT, "got `ex`, expected an op"},
    {START "%y = %x", PLAN_BAD_FORMAT, "got `%`, expected an op"},
    {START "%y = cast %x : f8[2]", PLAN_UNSUPPORTED, "3:16: this Gradplan has no dtype `f8`"},
    {START "%y = fill : f32[1,1,1,1,1,1,1,1,1]", PLAN_UNSUPPORTED, "got 9 axes"},
    {START "%y = output \"é\" %z", PLAN_BAD_FORMAT, "3:17: %z is not defined"},
    {START "%x = neg %x", PLAN_BAD_FORMAT, "%x is defined twice"},
    {START "%y = neg %x : f32[3]", PLAN_BAD_FORMAT, "given as f32[3], but works out as f32[2]"},
    {START "%y = add %x : f32[2]", PLAN_BAD_FORMAT, "3:1: add: cannot take 1 operands"},
    {START "%y = softmax %x axis=0 : f32[2]", PLAN_BAD_FORMAT, "3:17: softmax takes no `axis`"},
    {START "%y = fill value=0,5 : f32[]", PLAN_BAD_FORMAT, "3:18: got `,`"},
    {START "%y = fill value=256 : u8[]", PLAN_BAD_FORMAT, "3:17: got `256`, expected 0 to 255"},
    {START "%y = constant data=[1] : f32[2]", PLAN_BAD_FORMAT, "got 1 elements"},
    {START "%y = constant data=0x02 : bool[]", PLAN_BAD_FORMAT, "0 or 1"},
    {START "%y = constant data=0x00 : f64[99999999999]", PLAN_BAD_FORMAT, "too short"},
    {START "%y = constant data=<80 bytes> : f32[20]", PLAN_BAD_FORMAT, "left out"},
    {START "%y = input \"y : f32[]", PLAN_BAD_FORMAT, "3:12: this quote is not closed"},
    {HEADS "%y = attention %q %k %k %p : f32[4,2,3]", PLAN_BAD_FORMAT, "a position is for causal"},
    {HEADS "%y = attention %q %k %k %p %p causal : f32[4,2,3]", PLAN_BAD_FORMAT, "expected q, k"},
    {HEADS "%y = attention %q %q %q %p causal : f32[4,2,3]", PLAN_BAD_FORMAT, "don't fit"},
    {HEADS "%y = attention %k %q %q : f32[2,5,3]", PLAN_BAD_FORMAT, "don't fit"},
    {HEADS "%y = attention_grad %q %q %k %k : f32[4,12,3]", PLAN_BAD_FORMAT, "don't fit"},
    {START "%y = arg : f32[]", PLAN_BAD_FORMAT, "outside a body"},
    {START "%y = call : f32[2] { %0 = output %x", PLAN_BAD_FORMAT, "in this body"},
    {START "%y = host \"f\" %x : f32[2]", PLAN_UNSUPPORTED, "host op"},
    {START "%y = variable \"w\" trained : i32[] end", PLAN_BAD_DTYPE, "3:1: param w"},
};

TEST_ROWS(faults_are_reported_by_line_and_column, sizeof faults / sizeof *faults) {
  ck_assert_ptr_null(load(faults[row].text));
  ASSERT_ERROR(err, faults[row].code, faults[row].part);
  ck_assert_int_eq(plan_graph_status(test_graph(), NULL), faults[row].code);
}

TEST(deep_nesting_is_refused) {
  char *text = test_alloc(100000), *end = stpcpy(text, START);
  for (int i = 0; i < 4000; i++) end = stpcpy(end, "%0 = call : f32[] {");
  ck_assert_ptr_null(load(text));
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "limit of 64");
}

static bool do_nothing(void *context, const plan_feed *args, const plan_fetch *results,
                       plan_error *failure) {
  (void)context, (void)args, (void)results, (void)failure;
  return true;
}

TEST(a_host_op_is_refused_and_the_old_file_stays) {
  plan_custom_op op = {"mine", do_nothing, NULL, 0, 1, &(plan_tensor_info){0}};
  plan_value y;
  plan_custom(test_graph(), &op, NULL, &y);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  const char *path = test_write_text("model", "old");
  plan_entry_save(entry, path, &err);
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "host op \"mine\"");
  plan_entry_save_stablehlo(entry, path, NULL, &err);
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "host op \"mine\"");
  ck_assert_str_eq(test_read_file(path, NULL), "old");
}
