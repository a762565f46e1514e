/* llama.cpp's architectures, and what each of them computes. */
#pragma once

#include "core/model/layout.h"

typedef struct {
    const char *name;
    const char *families[3];
    unsigned biases;   /* 1 << site, for each site whose biases it adds */
    bool interleaved;  /* RoPE turns adjacent rows, where the source pairs j with j + half */
    bool frequencies;  /* takes a factor for each of RoPE's frequencies */
    bool square;       /* the heads must fill the width exactly */
    bool normalizes;   /* the chosen experts' weights */
    bool needs_output; /* a head of its own, even if tied */
} qd_gguf_dialect;

/* NULL if llama.cpp lacks the family. */
const qd_gguf_dialect *qd_gguf_dialect_of(const qd_arch *arch);
