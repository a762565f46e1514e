/* KL by kind of text, on the built-in text that nothing is calibrated on. */
#pragma once

#include <jansson.h>

#include "core/model/batch.h"
#include "core/text/builtin.h"

/* Maskings of each sample, for a diffusion model: one of under half its tokens, and one of more. */
enum { QD_DOMAIN_DRAWS = 2 };

/* Start it zeroed. */
typedef struct {
    qd_sequences samples; /* the kinds take turns, so that any first few are varied */
    json_t *names;        /* of each sample's kind */
    int32_t lead;         /* see qd_scored_text */
} qd_domains;

typedef struct {
    int32_t tokens;      /* the most to score of each kind */
    int32_t context;     /* the model's */
    int32_t first_token; /* that the tokenizer starts a sequence with, or -1 */
    bool causal;
} qd_domain_sizes;

qd_domains qd_domains_of(const qd_builtin *text, qd_domain_sizes sizes);
void qd_domains_free(qd_domains *domains);
/* Appends up to `count` prompts: the first `length` tokens of passages, with the kinds in turn. */
void qd_domain_prompts(qd_sequences *prompts, const qd_builtin *text, int32_t count,
                       int32_t length);

/* Returns the diagnostics' "domains" but for reference_kl, from qd_perplexity's report on the
 * samples. */
json_t *qd_domains_part(const qd_domains *domains, const json_t *report);
/* The entry of that part with the most KL, or one whose KL is not finite. Borrowed; NULL if there
 * is none. */
const json_t *qd_worst_domain(const json_t *part);
