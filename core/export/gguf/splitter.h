/* llama.cpp reads no tokenizer's rules. It has some built in, and a file names one of them. */
#pragma once

#include "core/base/json.h"

typedef struct {
    const char *name; /* for tokenizer.ggml.pre; NULL for SentencePiece's rules */
    bool composes;    /* text is put in NFC */
    bool prepends;    /* a space */
} qd_gguf_splitter;

/* `spec` is a valid tokenizer.json. */
bool qd_gguf_splitter_of(qd_gguf_splitter *splitter, const json_t *spec, qd_error *err);

/* Refuses the `kind` of setting called `name`. Gives false. */
bool qd_gguf_refuse_tokenizer(qd_error *err, const char *kind, const char *name);
