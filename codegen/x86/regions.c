// Which values are in registers at the start of a loop or an if, and putting them back at its end.
#include "codegen/x86/allocator.h"

#include <stdlib.h>

// A region's variables leave this many registers of each kind for its work.
#define LEAST_FREE_REGISTERS 2
// A use counts 4 times as much for each further loop around it, up to this many.
#define MOST_WEIGHED_LOOPS 4

typedef struct candidate {
  x86_value value;
  int weight, next_use;
} candidate;

typedef VEC(candidate) candidates;

// ---- What deserves a register ----

static void weigh_use(allocator *a, const x86_region *loop, x86_value x, int weight,
                      candidates *found) {
  if (x <= 0 || a->lives.of[x].born >= loop->begin) return;
  if (!a->where[x].weight) VEC_PUSH(a->code->arena, *found, (candidate){x});
  a->where[x].weight = (int)min_i64((int64_t)a->where[x].weight + weight, INT32_MAX);
}

// An operand that could as well be read from memory counts half.
static void weigh_uses(allocator *a, const x86_region *loop, candidates *found) {
  for (int at = loop->begin + 1, loops = 0; at < loop->end; at++) {
    const x86_instruction *i = a->code->instructions.items[at];
    if (i->region && i->region->repeats_if) loops += i->op == X86_BEGIN ? 1 : -1;
    int weight = 1 << 2 * min_i64(max_i64(loops, 0), MOST_WEIGHED_LOOPS);
    for (int field = 0; field < X86_FIELDS; field++) {
      bool may_stay = field <= X86_RM && !i->in[X86_BASE] && x86_may_read_memory(i->op) &&
                      (field == X86_RM || i->op & (X86_COMMUTES | X86_FUSED));
      weigh_use(a, loop, i->in[field], may_stay ? weight : 2 * weight, found);
    }
  }
}

static int by_merit(const void *a, const void *b) {
  const candidate *x = a, *y = b;
  if (x->weight != y->weight) return x->weight > y->weight ? -1 : 1;
  if (x->next_use != y->next_use) return x->next_use < y->next_use ? -1 : 1;
  return x->value - y->value;
}

// Those from outside that a loop uses, and then whatever else is in a register and lives on.
static candidates find_candidates(allocator *a, const x86_region *region) {
  candidates found = {0};
  if (region->repeats_if) weigh_uses(a, region, &found);
  for (int reg = 0; reg < X86_REGISTERS; reg++) {
    x86_value x = a->holds[reg];
    if (x && !a->where[x].weight && a->lives.of[x].last > a->position)
      VEC_PUSH(a->code->arena, found, (candidate){x});
  }
  VEC_EACH (each, found) {
    each->weight = a->where[each->value].weight;
    each->next_use = x86_next_use(&a->lives, each->value, a->position);
    a->where[each->value].weight = 0;
  }
  if (found.count) qsort(found.items, (size_t)found.count, sizeof *found.items, by_merit);
  return found;
}

// ---- Entering ----

// A value that is to be in a register, and the one that it is copied from.
typedef struct seat {
  x86_value value, source;
} seat;

static int choose_seats(allocator *a, const x86_region *region, seat *out_seats) {
  const x86_code *code = a->code;
  int count = 0, room[2], pressure[2] = {0}, wanted[2] = {0};
  for (int kind = 0; kind < 2; kind++) room[kind] = __builtin_popcount(x86_registers_for(kind));
  if (region->repeats_if) x86_find_pressure(code, &a->lives, region, pressure);

  int carried_in_registers[2] = {0};
  for (int i = region->carried.count - 1; i >= 0; i--) { // the counters are last
    const x86_carried *carried = &region->carried.items[i];
    int kind = x86_is_vector(code, carried->current);
    if (carried_in_registers[kind] == room[kind] - LEAST_FREE_REGISTERS) continue;
    carried_in_registers[kind]++;
    out_seats[count++] = (seat){carried->current, carried->first};
  }

  candidates found = find_candidates(a, region);
  VEC_EACH (each, found) wanted[x86_is_vector(code, each->value)] += each->weight > 0;
  for (int kind = 0; kind < 2; kind++) {
    room[kind] -= (int)max_i64(pressure[kind], carried_in_registers[kind]);
    room[kind] -= wanted[kind] > room[kind]; // those that get none are loaded somewhere
  }
  VEC_EACH (each, found)
    if (room[x86_is_vector(code, each->value)]-- > 0)
      out_seats[count++] = (seat){each->value, each->value};
  return count;
}

// A value stays where it is, and else a variable where its first value is, and else takes any.
static void seat_all(const allocator *a, const seat *seats, int count, x86_value *out_holds) {
  uint32_t taken = 0, seated = 0;
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < count; i++) {
      int reg = a->where[round ? seats[i].source : seats[i].value].in_register;
      if (seated >> i & 1) continue;
      if (round == 2)
        reg =
            x86_first_register(x86_registers_for(x86_is_vector(a->code, seats[i].value)) & ~taken);
      if (reg == X86_NOWHERE || taken >> reg & 1) continue;
      out_holds[reg] = seats[i].value;
      taken |= 1U << reg;
      seated |= 1U << i;
    }
  }
}

static x86_place place_in(allocator *a, const x86_entered *entered, x86_value current) {
  for (int reg = 0; reg < X86_REGISTERS; reg++)
    if (entered->holds[reg] == current) return reg;
  a->code->values.items[current].is_spilled = true;
  return X86_REGISTERS + current;
}

// Making a zero costs less than copying one.
static x86_place source_of(allocator *a, x86_value x) {
  return x86_is_zero(a->code, x) ? X86_REGISTERS + x : x86_place_of(a, x);
}

static bool is_from_outside(const allocator *a, const x86_region *region, x86_value x) {
  return x && a->lives.of[x].born < region->begin;
}

// Puts everything where the region has it at its start, for a first turn or for the next. Only the
// values from outside are then in the books.
static void arrange(allocator *a, const x86_entered *entered, bool is_first) {
  const x86_region *region = entered->region;
  x86_move *moves = ARENA_NEW(a->code->arena, x86_move, region->carried.count + X86_REGISTERS);
  const x86_value_info *values = a->code->values.items;
  int count = 0;
  VEC_EACH (carried, region->carried)
    moves[count++] = (x86_move){place_in(a, entered, carried->current),
                                source_of(a, is_first ? carried->first : carried->next),
                                values[carried->current].bytes};
  for (int reg = 0; reg < X86_REGISTERS; reg++) {
    x86_value x = entered->holds[reg];
    if (is_from_outside(a, region, x) && (region->repeats_if || a->lives.of[x].last > a->position))
      moves[count++] = (x86_move){reg, x86_place_of(a, x), values[x].bytes};
    if (x) a->code->used_registers |= 1U << reg;
  }
  x86_add_moves(a, moves, count);
  for (int reg = 0; reg < X86_REGISTERS; reg++) x86_let_go(a, reg);
  for (int reg = 0; reg < X86_REGISTERS; reg++) {
    x86_value x = entered->holds[reg];
    if (is_from_outside(a, region, x) && a->lives.of[x].last > a->position) x86_hold(a, reg, x);
  }
}

void x86_enter(allocator *a, x86_instruction *begin) {
  const x86_region *region = begin->region;
  seat seats[X86_REGISTERS];
  x86_entered *entered = ARENA_NEW(a->code->arena, x86_entered, 1);
  *entered = (x86_entered){a->entered, region};
  seat_all(a, seats, choose_seats(a, region, seats), entered->holds);
  arrange(a, entered, true);
  a->entered = entered;
  VEC_PUSH(a->code->arena, a->out, begin);
  VEC_EACH (carried, region->carried) {
    x86_place place = place_in(a, entered, carried->current);
    if (place >= X86_REGISTERS) continue;
    x86_define(a, place, carried->current);
    a->where[carried->next].wished = place;
  }
}

// ---- Leaving ----

// A variable on the stack keeps its place there for as long as its result lives.
void x86_leave(allocator *a, x86_instruction *end) {
  const x86_entered *entered = a->entered;
  arrange(a, entered, false);
  a->entered = entered->outer;
  VEC_PUSH(a->code->arena, a->out, end);
  VEC_EACH (carried, end->region->carried) {
    x86_place place = place_in(a, entered, carried->current);
    if (place < X86_REGISTERS) {
      x86_define(a, place, carried->result);
      continue;
    }
    a->where[carried->result].home = carried->current;
    a->lives.of[carried->current].last = a->lives.of[carried->result].last;
  }
}
