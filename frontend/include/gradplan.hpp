// Gradplan for C++17: operators, lambdas for control flow, owners, and exceptions that name the
// caller's line. Everything here converts to its C type, so the rest of <gradplan.h> is used as it
// is. See docs/cpp.md.
#ifndef GRADPLAN_HPP
#define GRADPLAN_HPP

#include <gradplan.h>

#include <algorithm>
#include <array>
#include <exception>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>

namespace gradplan {

// ---- Errors ----

// As a default argument, place::here() is where the call was written.
struct place {
  const char *file;
  int line;
  static constexpr place here(const char *file_name = __builtin_FILE(),
                              int line_number = __builtin_LINE()) {
    return {file_name, line_number};
  }
};

// what() is "FILE:LINE: " and the library's message.
class error : public std::runtime_error {
public:
  error(const plan_error &cause, place at)
      : std::runtime_error(at.file + (":" + std::to_string(at.line) + ": ") + cause.message),
        code_(cause.code), where_(at) {}
  plan_status code() const noexcept { return code_; }
  place where() const noexcept { return where_; }

private:
  plan_status code_;
  place where_;
};

// Makes any C call that takes an `err`, and throws if it gives a failure or NULL:
//
//   check([&](plan_error *err) { return plan_state_save(state, path, nullptr, err); });
template <class Call>
std::invoke_result_t<Call, plan_error *> check(Call call, place at = place::here()) {
  plan_error err;
  err.code = PLAN_OK;
  const auto result = call(&err);
  if constexpr (std::is_pointer_v<decltype(result)>) {
    if (result == nullptr && err.code != PLAN_OK) throw error(err, at);
  } else if (result != PLAN_OK) {
    throw error(err, at);
  }
  return result;
}

// Throws the graph's error, if recording has met one.
inline void check(plan_graph *g, place at = place::here()) {
  check([g](plan_error *err) { return plan_graph_status(g, err); }, at);
}

// ---- Values ----

// An argument that knows where it was written, since operators can have no default arguments.
template <class T> struct located {
  located(T given, place at = place::here()) : content(given), where(at) {}
  T content;
  place where;
};

// A plan_value that is known to be good: making one from a poisoned value throws.
struct value : plan_value {
  value() : plan_value{} {} // PLAN_NONE
  value(plan_value x, place at = place::here()) : plan_value(x) {
    if (!plan_value_is_none(x)) check(plan_value_graph(x), at);
  }
  plan_dtype dtype() const { return plan_value_dtype(*this); }
  plan_shape shape() const { return plan_value_shape(*this); }
  // A slice of the first axis.
  value operator[](located<int64_t> i) const { return {plan_select(*this, 0, i.content), i.where}; }
};

// A value, or a number, which becomes a plan_scalar of the other operands' graph.
class operand {
public:
  operand(plan_value x, place at = place::here()) : tensor_(x), where_(at) {}
  operand(double number, place at = place::here())
      : number_(number), is_number_(true), where_(at) {}

  place where() const { return where_; }

  template <class... Args, class... Rest>
  static value apply(plan_value (*op)(Args...), const operand &first, const Rest &...rest) {
    plan_graph *g = nullptr;
    for (const operand &x : {first, rest...}) g = g != nullptr ? g : plan_value_graph(x.tensor_);
    const plan_value result = op(first.in(g), rest.in(g)...);
    check(g, first.where_);
    return {result, first.where_};
  }

private:
  plan_value in(plan_graph *g) const { return is_number_ ? plan_scalar(g, number_) : tensor_; }
  plan_value tensor_{};
  double number_ = 0;
  bool is_number_ = false;
  place where_;
};

// clang-format off
#define GRADPLAN_UNARY(name, op)                                                                   \
  inline value name(const operand &x) { return operand::apply(plan_##op, x); }
#define GRADPLAN_BINARY(name, op)                                                                  \
  inline value name(const operand &a, const operand &b) { return operand::apply(plan_##op, a, b); }
#define GRADPLAN_OPERATOR(symbol, op)                                                              \
  GRADPLAN_BINARY(operator symbol, op)                                                             \
  inline value &operator symbol##=(value &a, const operand &b) {                                   \
    return a = operand::apply(plan_##op, operand(a, b.where()), b);                                \
  }
#define GRADPLAN_FUNCTION(name)                                                                    \
  inline value name(value x, place at = place::here()) { return {plan_##name(x), at}; }

GRADPLAN_OPERATOR(+, add) GRADPLAN_OPERATOR(-, sub) GRADPLAN_OPERATOR(*, mul)
GRADPLAN_OPERATOR(/, div) GRADPLAN_OPERATOR(%, fmod)
GRADPLAN_OPERATOR(&, and) GRADPLAN_OPERATOR(|, or) GRADPLAN_OPERATOR(^, xor)
GRADPLAN_BINARY(operator==, eq) GRADPLAN_BINARY(operator<, lt) GRADPLAN_BINARY(operator<=, le)
GRADPLAN_BINARY(operator!=, ne) GRADPLAN_BINARY(operator>, gt) GRADPLAN_BINARY(operator>=, ge)
GRADPLAN_UNARY(operator-, neg) GRADPLAN_UNARY(operator~, not)

GRADPLAN_BINARY(pow, pow) GRADPLAN_BINARY(atan2, atan2) GRADPLAN_BINARY(matmul, matmul)
GRADPLAN_BINARY(maximum, maximum) GRADPLAN_BINARY(minimum, minimum)
GRADPLAN_BINARY(jacobian, jacobian) GRADPLAN_BINARY(hessian, hessian)
GRADPLAN_FUNCTION(abs) GRADPLAN_FUNCTION(square) GRADPLAN_FUNCTION(sqrt) GRADPLAN_FUNCTION(exp)
GRADPLAN_FUNCTION(log) GRADPLAN_FUNCTION(sin) GRADPLAN_FUNCTION(cos) GRADPLAN_FUNCTION(tan)
GRADPLAN_FUNCTION(tanh) GRADPLAN_FUNCTION(sum) GRADPLAN_FUNCTION(mean)

#undef GRADPLAN_UNARY
#undef GRADPLAN_BINARY
#undef GRADPLAN_OPERATOR
#undef GRADPLAN_FUNCTION

inline value where(const operand &condition, const operand &a, const operand &b) {
  return operand::apply(plan_where, condition, a, b);
}
inline value clamp(const operand &x, const operand &low, const operand &high) {
  return operand::apply(plan_clamp, x, low, high);
}
// clang-format on

// ---- Lists of values, which are written in braces ----

// NOLINTNEXTLINE(*-avoid-c-arrays): only an array's length is deduced from braces
template <size_t N> using list = value[N];

namespace detail {

template <size_t N> using handles = std::array<plan_value, N>;

template <size_t... Ns> handles<(Ns + ...)> join(const list<Ns> &...lists) {
  handles<(Ns + ...)> all{};
  plan_value *next = all.data();
  ((next = std::copy_n(lists, Ns, next)), ...);
  return all;
}

// A function's results: one value, or an array, pair or tuple of them.
template <class Results> auto handles_of(const Results &results) {
  if constexpr (std::is_convertible_v<Results, plan_value>)
    return handles<1>{results};
  else
    return std::apply([](const auto &...x) { return handles<sizeof...(x)>{x...}; }, results);
}

// The way back, where one value stands alone.
template <size_t N> auto values_of(const handles<N> &results, place at) {
  if constexpr (N == 1)
    return value(results[0], at);
  else
    return std::apply([at](auto... x) { return std::array<value, N>{value(x, at)...}; }, results);
}

// A lambda of `Arity` values as a plan_function. What it throws must not unwind the library, so
// that waits in `thrown`.
template <size_t Arity, class F> struct recorder {
  using arguments = std::array<value, Arity>;
  using results = decltype(handles_of(std::apply(std::declval<F &>(), arguments{})));

  static void record(void *context, const plan_value *args, plan_value *out_results) {
    auto &self = *static_cast<recorder *>(context);
    try {
      arguments given;
      for (size_t i = 0; i < Arity; i++) given[i].handle = args[i].handle;
      const results made = handles_of(std::apply(self.f, given));
      std::copy(made.begin(), made.end(), out_results);
    } catch (...) {
      self.thrown = std::current_exception();
    }
  }
  operator plan_function() {
    return plan_function_of(record, this, Arity, std::tuple_size_v<results>);
  }

  F &f;
  std::exception_ptr &thrown;
};

// Makes a call that takes recorders, whose results are like those of `Recorder`.
template <class Recorder, class Call>
auto record(plan_value any_operand, const std::exception_ptr &thrown, place at, Call call) {
  typename Recorder::results results{};
  call(results.data());
  if (thrown) std::rethrow_exception(thrown);
  check(plan_value_graph(any_operand), at);
  return values_of(results, at);
}

template <size_t N, class F>
auto scan(F &step, const handles<N> &args, size_t carried, int64_t turns,
          const plan_scan_options &options, place at) {
  std::exception_ptr thrown;
  recorder<N, F> body{step, thrown};
  return record<decltype(body)>(args[0], thrown, at, [&](plan_value *out) {
    plan_scan(plan_value_graph(args[0]), body, args.data(), carried, turns, &options, out);
  });
}

} // namespace detail

template <size_t N> value stack(const list<N> &parts, int64_t axis = 0, place at = place::here()) {
  return {plan_stack(detail::join(parts).data(), N, axis), at};
}
template <size_t N> value concat(const list<N> &parts, int64_t axis = 0, place at = place::here()) {
  return {plan_concat(detail::join(parts).data(), N, axis), at};
}

// ---- Derivatives and control flow, as in grad.h and control.h. A lambda takes values, and returns
// one, or an array or tuple of them. Each of these gives one value, or a std::array of several.
// ----

template <size_t N> auto grad(value y, const list<N> &wrt, place at = place::here()) {
  detail::handles<N> grads{};
  plan_grad(y, detail::join(wrt).data(), N, grads.data());
  check(plan_value_graph(y), at);
  return detail::values_of(grads, at);
}

// `step` takes the carried values, and gives the next ones and then any to be stacked.
template <class F, size_t N>
auto scan(F step, const list<N> &carried, int64_t turns, const plan_scan_options &options = {},
          place at = place::here()) {
  return detail::scan(step, detail::join(carried), N, turns, options, at);
}
// The same with a turn for each slice of the `sequences`, which `step` takes after those.
template <class F, size_t N, size_t M>
auto scan(F step, const list<N> &carried, const list<M> &sequences,
          const plan_scan_options &options = {}, place at = place::here()) {
  return detail::scan(step, detail::join(carried, sequences), N, sequences[0].shape().dims[0],
                      options, at);
}

template <class Test, class F, size_t N>
auto while_loop(Test test, F step, const list<N> &carried, place at = place::here()) {
  std::exception_ptr thrown;
  detail::recorder<N, Test> goes_on{test, thrown};
  detail::recorder<N, F> body{step, thrown};
  return detail::record<decltype(body)>(carried[0], thrown, at, [&](plan_value *out) {
    plan_while(goes_on, body, detail::join(carried).data(), out);
  });
}

// The branches take no arguments: they capture what they need.
template <class F, class G>
auto cond(value condition, F if_true, G if_false, place at = place::here()) {
  std::exception_ptr thrown;
  detail::recorder<0, F> yes{if_true, thrown};
  detail::recorder<0, G> no{if_false, thrown};
  return detail::record<decltype(yes)>(
      condition, thrown, at, [&](plan_value *out) { plan_cond(condition, yes, no, nullptr, out); });
}

template <class F, size_t N> auto vmap(F f, const list<N> &args, place at = place::here()) {
  std::exception_ptr thrown;
  detail::recorder<N, F> body{f, thrown};
  return detail::record<decltype(body)>(args[0], thrown, at, [&](plan_value *out) {
    plan_vmap(body, detail::join(args).data(), out);
  });
}

// ---- Owners. They move, free what they hold, and convert to its pointer. ----

template <class T, void (*Free)(T *)> class owner {
public:
  explicit owner(T *adopted) : held_(adopted, Free) {}
  operator T *() const noexcept { return held_.get(); }
  T *release() noexcept { return held_.release(); }

private:
  std::unique_ptr<T, void (*)(T *)> held_;
};

struct graph : owner<plan_graph, plan_graph_free> {
  explicit graph(place at = place::here()) : owner(plan_graph_new()) { check(*this, at); }
};

struct plan : owner<plan_t, plan_free> {
  using owner::owner;
  explicit plan(const plan_entry *entry, const plan_options &options = plan_options_default(),
                place at = place::here())
      : owner(check([&](plan_error *err) { return plan_lower(entry, &options, err); }, at)) {}
  explicit plan(const plan_exported &exported, const plan_options &options = plan_options_default(),
                place at = place::here())
      : owner(check(
            [&](plan_error *err) { return plan_from_export(&exported, nullptr, 0, &options, err); },
            at)) {}
};

struct state : owner<plan_state, plan_state_free> {
  using owner::owner;
  explicit state(const plan_t *of, uint64_t seed = 0, place at = place::here())
      : owner(check([&](plan_error *err) { return plan_state_new_for_plan(of, seed, err); }, at)) {}
};

// Declare it after its plan and its state, so that it is freed before them.
struct runner : owner<plan_runner, plan_runner_free> {
  using owner::owner;
  runner(const plan_t *of, plan_state *on, place at = place::here())
      : owner(check([&](plan_error *err) { return plan_runner_new(of, on, err); }, at)) {}

  // It allocates only to throw.
  void run(std::initializer_list<plan_feed> feeds, std::initializer_list<plan_fetch> fetches,
           place at = place::here()) {
    check(
        [&](plan_error *err) {
          return plan_runner_run(*this, feeds.begin(), feeds.size(), fetches.begin(),
                                 fetches.size(), err);
        },
        at);
  }
};

} // namespace gradplan

#endif
