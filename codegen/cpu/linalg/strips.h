// A matrix as strips of columns, each a few vectors wide and contiguous from top to bottom. Taking
// some rows from those below them is then a matrix product in register tiles, which needs no more
// packing, and that is nearly all of the work of a factorization or a solve.
#ifndef CODEGEN_CPU_LINALG_STRIPS_H
#define CODEGEN_CPU_LINALG_STRIPS_H

#include "codegen/cpu/linalg/crew.h"

#define STRIP_MOST_VECTORS 3

typedef struct strips {
  int64_t rows, columns;
  int vectors, tile_rows;               // of a register tile
  int64_t width, count, height, stride; // the padding up to the width and the height holds zeros
  int64_t group;                        // how many strips in a row have the same member
  crew *crew;
  array data;
} strips;

// All but the last two fields.
strips strips_plan(const generator *g, int64_t rows, int64_t columns);
// Starts a crew that shares the strips. A matrix takes so many multiply-adds.
crew *strips_begin(generator *g, strips *s, double products);

kir_index strips_place(const strips *s, kir_index strip, kir_index row, kir_index column);
// Opens two loops, over this member's groups from `first` on, and over their strips.
kir_index strips_share(const strips *s, kir_index first);
void strips_end_share(const strips *s);

// One row of a strip, in registers.
typedef struct strip_row {
  term v[STRIP_MOST_VECTORS];
} strip_row;

strip_row strip_get(const strips *s, const array *from, kir_index first);
void strip_put(const strips *s, const array *to, kir_index first, strip_row row);
// The numbers of a vector's columns in the strip.
kir_index strip_columns(const strips *s, int vector);
// `row`, less factors[t] * rows[t] for t below `count`. Each list starts at its `first`.
typedef struct progression {
  const array *array;
  kir_index first;
  int64_t step;
} progression;
strip_row strip_subtract(const strips *s, strip_row row, progression factors, progression rows,
                         kir_index count);

// ---- To and from tensors ----

// Some `rows` of a strip, which is strip number `part` of a matrix, or of its transpose.
typedef struct strip_part {
  kir_index strip, part;
  span rows;
  bool transposed;
} strip_part;

void strips_copy_in(const strips *s, strip_part p, int operand);
void strips_copy_out(const strips *s, strip_part p);
// The rows of a square matrix from its top to the end of a strip's diagonal block, or from the
// start of that block to its bottom.
span strips_triangle(const strips *s, kir_index strip, bool to_bottom);

// ---- Elimination ----

// Rows [solved, first) of a strip hold x. This solves l x = the rows from there up to `last`, and
// takes l x from the rest up to `end`. The first three are multiples of the tile's rows.
typedef struct elimination {
  const strips *target;
  kir_index strip, solved, first, last, end;
  const strips *l;
  bool transposed; // the strips hold l'
  bool unit_diagonal;
  bool upwards; // rows and terms count from the bottom of the height
} elimination;

void strips_eliminate(const elimination *e);

// A factorization in which each strip meets the finished ones a group at a time.
typedef struct factorization {
  strips strips;
  // Applies the finished columns [first, last) to a strip; and finishes one that has met them all.
  void (*apply)(const struct factorization *f, kir_index strip, kir_index first, kir_index last);
  void (*finish)(const struct factorization *f, kir_index strip);
  array notes[2]; // for those two
} factorization;

void strips_factorize(const factorization *f);

#endif
