#include "tests/cuda/standin/ptx.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\n"
#define MAX_OPERANDS 14

// "ld.global.v2.f32 {%f1, %f2}, [%rd1+8]" has the name "ld.global.v2", and three operands.
typedef struct instruction {
  const char *name, *type;
  const char *operands[MAX_OPERANDS];
  int count;
  int braced, first_braced; // how many of them are in braces
} instruction;

static bool is(const char *text, const char *other) { return !strcmp(text, other); }
static bool starts(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}
static int bits_of(const char *type) { return (int)strtol(type + 1, NULL, 10); }

// ---- Operands ----

static void write_name(FILE *out, const char *name, size_t length) {
  for (size_t i = 0; i < length; i++) fputc(isalnum((unsigned char)name[i]) ? name[i] : '_', out);
}

static void write_operand(FILE *out, const char *x, const char *type) {
  if (starts(x, "0f") || starts(x, "0d")) {
    const char *cast = *type != 'f' ? "" : x[1] == 'f' ? "__uint_as_float" : "__longlong_as_double";
    fprintf(out, "%s(0x%s)", cast, x + 2);
  } else if (is(type, "pred") && (isdigit((unsigned char)*x) || *x == '-')) {
    fprintf(out, "!!%s", x);
  } else if (isdigit((unsigned char)*x) || *x == '-') {
    fprintf(out, "(%s)%s%s", type, x, strchr(x, 'U') ? "LL" : "ULL");
  } else if (is(x, "shared")) {
    fputs("0", out);
  } else if (is(x, "%tid.x") || is(x, "%ctaid.x") || is(x, "%nctaid.x")) {
    fputs(x[1] == 't' ? "threadIdx.x" : x[1] == 'c' ? "blockIdx.x" : "gridDim.x", out);
  } else {
    write_name(out, x, strcspn(x, "|")); // a shuffle's second result is never wanted
    fprintf(out, ".%s", type);
  }
}

// In a form, $N is operand N in the instruction's type. A letter before the digit gives it another:
// u, unsigned; w, twice as wide; h, half as wide; i, u32; l, s64; p, a predicate. $T is the type's
// name, $B its bits, and $F what its functions' names end in.
static void write_form(FILE *out, const char *form, const instruction *in) {
  const char *type = in->type;
  int bits = bits_of(type);
  for (; *form; form++) {
    if (*form != '$') {
      fputc(*form, out);
      continue;
    }
    char mark = *++form, other[16];
    if (mark == 'T') fputs(type, out);
    if (mark == 'B') fprintf(out, "%d", bits);
    if (mark == 'F') fputs(bits == 32 ? "f" : "", out);
    if (isdigit((unsigned char)mark)) write_operand(out, in->operands[mark - '0'], type);
    if (!islower((unsigned char)mark)) continue;
    snprintf(other, sizeof other, "%c%d", mark == 'w' ? *type : 'u',
             mark == 'w'   ? 2 * bits
             : mark == 'h' ? bits / 2
             : mark == 'i' ? 32
                           : bits);
    write_operand(out, in->operands[*++form - '0'],
                  mark == 'p'   ? "pred"
                  : mark == 'l' ? "s64"
                                : other);
  }
}

// ---- Instructions ----

// A name, its form for integers, and its form for floats.
static const char *const forms[][3] = {
    {"mov", "$0 = $1", "$0 = $1"},
    {"cvta.to.global", "$0 = $1"},
    {"cvta.shared", "$0 = $1"},
    {"cvta.to.shared", "$0 = $1"},
    {"selp", "$0 = $p3 ? $1 : $2", "$0 = $p3 ? $1 : $2"},
    {"add", "$u0 = $u1 + $u2"},
    {"sub", "$u0 = $u1 - $u2"},
    {"neg", "$u0 = -$u1", "$0 = ptx_$T(-$1)"},
    {"abs", "$u0 = $1 < 0 ? -$u1 : $u1", "$0 = ptx_$T(fabs$F($1))"},
    {"min", "$0 = min($1, $2)", "$0 = ptx_$T(fmin$F($1, $2))"},
    {"max", "$0 = max($1, $2)", "$0 = ptx_$T(fmax$F($1, $2))"},
    {"mul.lo", "$u0 = (u64)$1 * $2"},
    {"mad.lo", "$u0 = (u64)$1 * $2 + $3"},
    {"mul.wide", "$w0 = (u64)$1 * $2"},
    {"mad.wide", "$w0 = (u64)$1 * $2 + $w3"},
    {"mul.hi", "$u0 = $B < 64 ? (u64)$1 * $2 >> $B % 64 : ($T)-1 < 0 ? ptx_high_s64($1, $2)"
               " : ptx_high_u64($1, $2)"},
    {"div", "$0 = $1 / $2"},
    {"rem", "$0 = $1 % $2"},
    {"and", "$0 = $1 & $2"},
    {"or", "$0 = $1 | $2"},
    {"xor", "$0 = $1 ^ $2"},
    {"not", "$0 = $1 ^ ($B ? ~0ull : 1)"},
    {"shl", "$0 = $i2 < $B ? (u64)$1 << $i2 : 0"},
    {"shr", "$0 = $i2 < $B ? $1 >> $i2 : $1 < 0 ? -1 : 0"},
    {"shf.l.wrap", "$0 = ((u64)$2 << 32 | $1) << $3 % 32 >> 32"},
    {"shf.r.wrap", "$0 = ((u64)$2 << 32 | $1) >> $3 % 32"},
    {"bfe", "$0 = ptx_extract($1, $i2, $i3, ($T)-1 < 0)"},
    {"bfi", "$0 = ptx_insert($1, $2, $i3, $i4)"},
    {"prmt", "$0 = ptx_permute((u64)$2 << 32 | $1, $3)"},
    {"dp4a.u32", "$0 = $3 + ptx_dot($1, $2, 4, false, ($T)-1 < 0)"},
    {"dp4a.s32", "$u0 = $u3 + ptx_dot($1, $2, 4, true, ($T)-1 < 0)"},
    {"dp2a.lo.u32", "$0 = $3 + ptx_dot($1, $2, 2, false, ($T)-1 < 0)"},
    {"add.rn", NULL, "$0 = ptx_$T($1 + $2)"},
    {"sub.rn", NULL, "$0 = ptx_$T($1 - $2)"},
    {"mul.rn", NULL, "$0 = ptx_$T($1 * $2)"},
    {"div.rn", NULL, "$0 = ptx_$T($1 / $2)"},
    {"rcp.rn", NULL, "$0 = ptx_$T(1 / $1)"},
    {"sqrt.rn", NULL, "$0 = ptx_$T(sqrt$F($1))"},
    {"fma.rn", NULL, "$0 = ptx_$T(fma$F($1, $2, $3))"},
    {"setp.eq", "$p0 = $1 == $2", "$p0 = $1 == $2"},
    {"setp.ne", "$p0 = $1 != $2", "$p0 = $1 < $2 || $1 > $2"},
    {"setp.lt", "$p0 = $1 < $2", "$p0 = $1 < $2"},
    {"setp.le", "$p0 = $1 <= $2", "$p0 = $1 <= $2"},
    {"setp.gt", "$p0 = $1 > $2", "$p0 = $1 > $2"},
    {"setp.ge", "$p0 = $1 >= $2", "$p0 = $1 >= $2"},
    {"setp.equ", NULL, "$p0 = $1 == $2 || $1 != $1 || $2 != $2"},
    {"setp.neu", NULL, "$p0 = $1 != $2"},
    {"setp.ltu", NULL, "$p0 = $1 < $2 || $1 != $1 || $2 != $2"},
    {"setp.leu", NULL, "$p0 = $1 <= $2 || $1 != $1 || $2 != $2"},
    {"setp.gtu", NULL, "$p0 = $1 > $2 || $1 != $1 || $2 != $2"},
    {"setp.geu", NULL, "$p0 = $1 >= $2 || $1 != $1 || $2 != $2"},
    {"setp.nan", NULL, "$p0 = $1 != $1 || $2 != $2"},
    {"setp.num", NULL, "$p0 = $1 == $1 && $2 == $2"},
    {"shfl.sync.idx", "$0 = __shfl_sync($4, $1, $2)"},
    {"shfl.sync.bfly", "$0 = __shfl_xor_sync($4, $1, $2)"},
};

static const char *find_form(const instruction *in) {
  if (is(in->name, "mov") && in->braced)
    return in->braced != 2    ? NULL
           : in->first_braced ? "$0 = (u64)$h2 << $B / 2 | $h1"
                              : "$h1 = $2 >> $B / 2, $h0 = $2";
  for (size_t i = 0; i < sizeof forms / sizeof *forms; i++)
    if (is(forms[i][0], in->name)) return forms[i][1 + (*in->type == 'f')];
  return NULL;
}

// An integer is extended to fill its register.
static void write_result(FILE *out, const char *result, const char *type) {
  write_operand(out, result, *type == 'f' ? type : "s64");
  fprintf(out, " = (%s)", type);
}

// The name is cvt, perhaps a rounding, and the result's type.
static void write_conversion(FILE *out, const instruction *in) {
  const char *to = strrchr(in->name, '.') + 1;
  write_result(out, in->operands[0], to);
  if (*in->type == 'f' && *to != 'f') fprintf(out, "ptx_to_%s", to);
  if (is(to, "f16") || is(to, "f32")) fputs(is(to, "f16") ? "ptx_to_f16" : "ptx_f32", out);
  fprintf(out, "(%s(",
          is(in->type, "f16")           ? "ptx_from_f16"
          : starts(in->name, "cvt.rmi") ? "floor"
          : starts(in->name, "cvt.rni") ? "rint"
          : starts(in->name, "cvt.rzi") ? "trunc"
                                        : "");
  write_form(out, "$1))", in);
}

// A register or a name, perhaps with "+8" after it.
static void write_address(FILE *out, const char *address, bool shared) {
  char base[64];
  const char *plus = strchr(address, '+');
  snprintf(base, sizeof base, "%.*s", (int)strcspn(address, "+"), address);
  write_operand(out, base, shared ? "u32" : "u64");
  fprintf(out, " + %s", plus ? plus + 1 : "0");
}

static void write_access(FILE *out, const instruction *in) {
  bool loads = starts(in->name, "ld."), shared = strstr(in->name, ".shared");
  int lanes = in->count - 1;
  fprintf(out, "{ %s *at = ptx_access(", in->type);
  write_address(out, in->operands[loads ? lanes : 0], shared);
  fprintf(out, ", %d, %d, %d, %d);", lanes, bits_of(in->type) / 8, !loads, shared);
  for (int i = 0; i < lanes; i++) {
    if (loads) write_result(out, in->operands[i], in->type);
    fprintf(out, loads ? "at[%d]" : "at[%d] = ", i);
    if (!loads) write_operand(out, in->operands[1 + i], in->type);
    fputs("; ", out);
  }
  fputs("}", out);
}

// The sums are updated in place, so the last four operands repeat the first.
static void write_multiply(FILE *out, const instruction *in) {
  fprintf(out, "SHIM_MULTIPLY(SHIM_MULTIPLY_%s",
          strstr(in->name, "tf32")   ? "TF32"
          : strstr(in->name, "bf16") ? "BF16"
                                     : "F16");
  for (int i = 0; i < 10; i++) {
    fputs(", ", out);
    write_operand(out, in->operands[i], i < 4 ? "f32" : "u32");
    if (i < 4 && !is(in->operands[i], in->operands[10 + i])) fputs("\n#error other sums\n", out);
  }
  fputs(")", out);
}

static void write_matrices(FILE *out, const instruction *in) {
  fprintf(out, "SHIM_LOAD(SHIM_%s", strstr(in->name, ".trans") ? "TRANSPOSES" : "MATRICES");
  write_form(out, ", $i0, $i1, $i2, $i3, ptx_shared(", in);
  write_address(out, in->operands[4], true);
  fputs("))", out);
}

static void write_copy(FILE *out, const instruction *in) {
  fputs("shim->start_copy(ptx_shared(", out);
  write_address(out, in->operands[0], true);
  write_form(out, "), (void *)(", in);
  write_address(out, in->operands[1], false);
  write_form(out, "), $i2, $i3)", in);
}

static instruction parse(char *text) {
  char *rest = text + strcspn(text, SPACE), *word, *position = NULL;
  if (*rest) *rest++ = 0;
  char *dot = strrchr(text, '.');
  if (dot) *dot = 0;
  instruction in = {text, dot ? dot + 1 : "", {NULL}};
  for (int i = 0; i < MAX_OPERANDS; i++) in.operands[i] = "";
  const char *open = strchr(rest, '{'), *close = strchr(rest, '}');
  for (; in.count < MAX_OPERANDS && (word = strtok_r(rest, SPACE ",{}[]", &position));
       rest = NULL) {
    if (open && word > open && word < close && in.braced++ == 0) in.first_braced = in.count;
    in.operands[in.count++] = word;
  }
  return in;
}

// ".reg .b32 %r<9>" declares %r0 to %r8.
static void write_registers(FILE *out, const instruction *in) {
  for (int i = 1; i < in->count; i++) {
    const char *name = in->operands[i], *count = strchr(name, '<');
    for (long n = 0; n < (count ? strtol(count + 1, NULL, 10) : 1); n++) {
      fputs("reg ", out);
      write_name(out, name, strcspn(name, "<"));
      fprintf(out, count ? "%ld; " : "; ", n);
    }
  }
}

static void write_instruction(FILE *out, char *text) {
  instruction in = parse(text);
  const char *form = find_form(&in);
  if (form) {
    write_form(out, form, &in);
  } else if (is(in.type, "reg")) {
    write_registers(out, &in);
  } else if (is(in.name, "ld.param")) {
    write_form(out, "$0 = (u64)", &in);
    fputs(in.operands[1], out);
  } else if (starts(in.name, "ld.") || starts(in.name, "st.")) {
    write_access(out, &in);
  } else if (starts(in.name, "cvt.")) {
    write_conversion(out, &in);
  } else if (starts(in.name, "mma.sync.aligned.")) {
    write_multiply(out, &in);
  } else if (starts(in.name, "ldmatrix.sync.aligned.x4.")) {
    write_matrices(out, &in);
  } else if (is(in.name, "cp.async")) {
    write_form(out,
               is(in.type, "wait_group") ? "(shim->await_copies)($i0)" : "shim->commit_copies()",
               &in);
  } else if (starts(in.name, "cp.async.")) {
    write_copy(out, &in);
  } else if (is(in.name, "bra")) {
    fputs("goto ", out);
    write_name(out, in.operands[0], strlen(in.operands[0]));
  } else if (is(in.name, "bar") || is(in.name, "ret")) {
    fputs(is(in.name, "bar") ? "__syncthreads()" : "return", out);
  } else if (!is(in.type, "pragma")) {
    fprintf(out, "\n#error the stand-in lacks the instruction %s.%s\n", in.name, in.type);
  }
  fputs(";\n", out);
}

// ---- Kernels ----

// From after ".entry" to the body, which it returns.
static char *write_heading(FILE *out, char *at) {
  char *body = strchr(at, '{');
  int length = (int)strcspn(at, "(");
  fprintf(out, "__global__ void __launch_bounds__(%ld) %.*s(",
          strtol(strstr(at, ".maxntid") + strlen(".maxntid"), NULL, 10), length, at);
  int count = 0;
  for (const char *p = at; (p = memmem(p, (size_t)(body - p), ".param", strlen(".param")));
       p++, count++)
    fprintf(out, "%schar *%.*s_param_%d", count ? ", " : "", length, at, count);
  fputs(")\n", out);
  return body;
}

// Returns where the body ends.
static char *write_body(FILE *out, char *at) {
  for (int depth = 0;;) {
    at += strspn(at, SPACE);
    size_t word = strcspn(at, SPACE ";");
    if (*at == '{' || *at == '}') {
      depth += *at == '{' ? 1 : -1;
      fprintf(out, "%c\n", *at++);
      if (depth == 0) return at;
    } else if (starts(at, "//")) {
      at += strcspn(at, "\n");
    } else if (at[word - 1] == ':') {
      write_name(out, at, word - 1);
      fputs(":;\n", out);
      at += word;
    } else if (*at == '@') {
      size_t marks = strspn(at, "@!");
      fputs(marks > 1 ? "if (!" : "if (", out);
      write_name(out, at + marks, word - marks);
      fputs(".pred) ", out);
      at += word;
    } else {
      write_instruction(out, strsep(&at, ";"));
    }
  }
}

char *ptx_as_c(const char *ptx) {
  char *copy = strdup(ptx), *source = NULL;
  size_t size = 0;
  FILE *out = open_memstream(&source, &size);
  if (!copy || !out) abort();
  fputs("#include \"" STANDIN_PTX_SHIM "\"\n", out);
  for (char *at = copy; (at = strstr(at, ".entry "));)
    at = write_body(out, write_heading(out, at + strlen(".entry ")));
  fclose(out);
  free(copy);
  return source;
}
