// Reads the graph's text form, as ir/text/print.h writes it, checking every node.
#ifndef IR_TEXT_PARSE_H
#define IR_TEXT_PARSE_H

#include "ir/graph.h"
#include "ir/text/lexer.h"

typedef struct ir_parsed {
  ir_graph *graph;          // in the lexer's arena, with one node for each of the text's
  VEC(const char *) places; // by id: where the node is in the text, for lex_fail
} ir_parsed;

// Needs the guard of the lexer's arena.
ir_parsed ir_parse(lexer *in);

#endif
