/* The blocks of ggml's IQ2 and IQ3 types, which name points of a lattice. */
#pragma once

#include "kernels/math/grid.h"

/* Between a block, but for its unit, and its 256 stored codes and its scales' multiples. The side
 * that is written starts zeroed. The codes must be points of the lattice. */
void qd_gguf_move_lattice(qd_grid grid, uint8_t *block, uint8_t *codes, uint8_t *multiples,
                          bool encoding);
