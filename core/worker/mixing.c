#include "core/worker/mixing.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/text/openings.h"
#include "core/worker/corpora.h"
#include "core/worker/events.h"

enum {
    LONGEST_PIECE = 256, /* of a sample: more openings add variety, and a short cache is quicker */
    PROMPT_SLACK = 4,    /* a conversation's prompt may be this many times probe.prompt_length */
};

static const char role[] = "corpus";

static double builtin_share(const qd_worker *w) {
    return qd_worker_input(w, role) ? w->options.mix_in : 1;
}

/* The section with just the corpus's count, which is at least one if it has any share. */
static qd_text_options corpus_part(const qd_text_options *section, double builtin) {
    qd_text_options part = *section;
    part.samples = QD_MAX((int32_t)lround((1 - builtin) * section->samples), builtin < 1);
    return part;
}

typedef struct {
    qd_sequences corpus, builtin;
} sources;

typedef struct {
    const qd_sequences *source;
    int32_t index;
} origin;

/* The two are spread evenly, so that any stretch, such as the end that is held back, has both. */
static origin origin_of(const sources *from, int32_t place) {
    int64_t builtin = from->builtin.count, all = QD_MAX(builtin + from->corpus.count, 1);
    int32_t before = (int32_t)(place * builtin / all);
    return (place + 1) * builtin / all > before ? (origin){&from->builtin, before}
                                                : (origin){&from->corpus, place - before};
}

static void interleave(qd_sequences *mixed, const sources *from) {
    for (int32_t place = 0; place < from->corpus.count + from->builtin.count; place++) {
        origin o = origin_of(from, place);
        qd_sequences_add_copy(mixed, o.source->tokens + o.source->starts[o.index],
                              qd_sequence_length(o.source, o.index));
    }
}

static void free_sources(sources *from) {
    qd_sequences_free(&from->corpus);
    qd_sequences_free(&from->builtin);
}

static void record(qd_worker *w, const char *section, json_t *figures) {
    json_t *usage = json_object_get(w->result, section);
    if (usage)
        json_object_update_new(usage, figures);
    else
        json_object_set_new(w->result, section, figures);
}

typedef struct {
    json_int_t corpus, builtin, generated;
} tally;

static void record_tokens(qd_worker *w, int32_t samples, tally tokens) {
    record(w, "calibration",
           json_pack("{s:i, s:I, s:I, s:I, s:I}", "samples", samples, "tokens",
                     tokens.corpus + tokens.builtin + tokens.generated, "corpus_tokens",
                     tokens.corpus, "builtin_tokens", tokens.builtin, "generated_tokens",
                     tokens.generated));
}

static void pack_passages(qd_worker *w, qd_sequences *samples, const qd_openings *openings,
                          int32_t count) {
    qd_samples packed = qd_openings_pack(openings, count, w->options.calibration.text.length);
    for (int64_t i = 0; i < packed.count; i++)
        qd_sequences_add_copy(samples, packed.ids + i * packed.length, packed.length);
    free(packed.ids);
    const json_t *asked = json_object_get(json_object_get(w->plan, "submitted"), "calibration");
    if (packed.count < count && json_object_get(asked, "samples"))
        qd_worker_warn(w,
                       "The built-in text fills only %d of its %d samples. Raise "
                       "calibration.generated above 0, and the model writes the rest.",
                       packed.count, count);
}

/* Adds `count` samples of pieces that each have an opening. The gaps are theirs, in order. */
static qd_gaps open_samples(const qd_worker *w, qd_sequences *samples, const qd_openings *openings,
                            int32_t count) {
    int64_t length = w->options.calibration.text.length;
    int64_t pieces = qd_ceil_div(length, LONGEST_PIECE);
    qd_gaps gaps = {.items = QD_NEW(qd_gap, count * pieces)};
    for (int32_t i = 0; i < count; i++) {
        int32_t *ids = memset(qd_sequences_add(samples, (int32_t)length), 0, (size_t)length * 4);
        for (int64_t piece = 0; piece < pieces; piece++) {
            int32_t start = (int32_t)(piece * length / pieces);
            int32_t size = (int32_t)((piece + 1) * length / pieces) - start;
            int32_t most = QD_MAX(size - (int32_t)ceil(w->options.calibration.generated * size), 1);
            int32_t index = (int32_t)(i * pieces + piece);
            int32_t given = qd_openings_for_sample(ids + start, openings, index, most);
            if (given < size)
                gaps.items[gaps.count++] =
                    (qd_gap){.start = samples->starts[i] + start, .length = size, .given = given};
        }
    }
    return gaps;
}

static qd_gaps add_builtin_samples(qd_worker *w, qd_sequences *samples, const qd_arch *arch,
                                   int32_t count) {
    qd_openings openings = qd_openings_new(qd_worker_selection(w, arch));
    qd_gaps gaps = {0};
    if (w->options.calibration.generated > 0)
        gaps = open_samples(w, samples, &openings, count);
    else
        pack_passages(w, samples, &openings, count);
    qd_openings_free(&openings);
    return gaps;
}

/* From their places in the built-in samples to those in `mixed`. */
static void move_gaps(qd_gaps gaps, const qd_sequences *mixed, const sources *from) {
    for (int32_t place = 0, i = 0; place < mixed->count; place++) {
        origin o = origin_of(from, place);
        if (o.source != &from->builtin)
            continue;
        for (; i < gaps.count && gaps.items[i].start < o.source->starts[o.index + 1]; i++)
            gaps.items[i].start += mixed->starts[place] - o.source->starts[o.index];
    }
}

bool qd_worker_mix_samples(qd_worker *w, qd_sequences *samples, qd_gaps *gaps,
                           const qd_arch *arch) {
    const qd_text_options *section = &w->options.calibration.text;
    double share = builtin_share(w);
    qd_text_options part = corpus_part(section, share);
    sources from = {0};
    if (part.samples && !qd_worker_samples(w, &from.corpus, arch, role, &part))
        return false;
    int32_t missing = section->samples - from.corpus.count;
    if (share > 0 && missing)
        *gaps = add_builtin_samples(w, &from.builtin, arch, missing);
    interleave(samples, &from);
    move_gaps(*gaps, samples, &from);
    tally tokens = {.corpus = qd_sequences_rows(&from.corpus)};
    for (int32_t i = 0; i < gaps->count; i++)
        tokens.generated += gaps->items[i].length - gaps->items[i].given;
    tokens.builtin = qd_sequences_rows(&from.builtin) - tokens.generated;
    record_tokens(w, samples->count, tokens);
    free_sources(&from);
    return true;
}

static void add_builtin_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch) {
    const qd_text_options *section = &w->options.probe.text;
    int32_t most = QD_MIN(arch->context - section->window, PROMPT_SLACK * section->prompt_length);
    qd_openings openings = qd_openings_new(qd_worker_selection(w, arch));
    QD_AUTOFREE int32_t *ids = QD_NEW(int32_t, most);
    for (int32_t i = 0; i < section->samples; i++)
        qd_sequences_add_copy(
            prompts, ids, qd_openings_for_prompt(ids, &openings, i, section->prompt_length, most));
    qd_openings_free(&openings);
}

/* The share of prompts that gives `builtin` that share of the tokens, windows included. */
static double share_of_prompts(qd_worker *w, const qd_sequences *builtin, const qd_arch *arch) {
    const qd_text_options *section = &w->options.probe.text;
    double share = builtin_share(w);
    if (share == 0 || share == 1)
        return share;
    double ours = section->window + (double)qd_sequences_rows(builtin) / builtin->count;
    double theirs = section->window + qd_worker_mean_prompt(w, arch, role, section);
    return share * theirs / (share * theirs + (1 - share) * ours);
}

/* Decoding states are of each prompt in turn. */
static void record_states(qd_worker *w, const sources *from) {
    int32_t count = w->options.calibration.text.samples;
    tally tokens = {.generated = (json_int_t)count * w->options.probe.text.window};
    for (int32_t i = 0; i < count; i++) {
        origin o = origin_of(from, i % (from->corpus.count + from->builtin.count));
        *(o.source == &from->builtin ? &tokens.builtin : &tokens.corpus) +=
            qd_sequence_length(o.source, o.index);
    }
    record_tokens(w, count, tokens);
    record(w, "calibration", json_pack("{s:i}", "rows_used", from->corpus.count));
}

bool qd_worker_mix_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch) {
    const qd_text_options *section = &w->options.probe.text;
    sources from = {0};
    if (builtin_share(w) > 0)
        add_builtin_prompts(w, &from.builtin, arch);
    qd_text_options part = corpus_part(section, share_of_prompts(w, &from.builtin, arch));
    bool ok = !part.samples || qd_worker_prompts(w, &from.corpus, NULL, arch, role, &part);
    if (ok) {
        from.builtin.count = QD_MIN(from.builtin.count, section->samples - from.corpus.count);
        interleave(prompts, &from);
        record(w, "probe",
               json_pack("{s:i, s:i, s:i}", "prompts", prompts->count, "prompt_tokens",
                         qd_sequences_rows(prompts), "builtin_prompts", from.builtin.count));
    }
    if (ok && w->options.states == QD_DECODING_STATES)
        record_states(w, &from);
    free_sources(&from);
    return ok;
}
