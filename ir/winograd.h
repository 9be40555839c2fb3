// Winograd's F(m x m, 3 x 3): an m x m tile of a 3 x 3 convolution from (m + 2)^2 multiplies a
// channel pair instead of 9 m^2 (Lavin and Gray, 2016). For a tile of input d and a filter g:
//
//   y = A' [(G g G') * (B' d B)] A
#ifndef IR_WINOGRAD_H
#define IR_WINOGRAD_H

#define WINOGRAD_MAX_SIDE 6

typedef struct winograd {
  int tile, side;                                      // m and m + 2
  double input[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE];  // B', side x side
  double filter[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE]; // G, side x 3
  double output[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE]; // A', tile x side
} winograd;

// `tile` is 2 or 4.
winograd winograd_matrices(int tile);

#endif
