#include "core/text/openings.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

enum {
    SHORT_START = 16, /* tokens: enough to set the kind of text, and few to repeat */
    ORDER_DRAW = 0,
    LENGTH_DRAW,
};

/* The kind that has given the smallest share of its passages. */
static int32_t furthest_behind(const qd_builtin *text, const int32_t *taken, int32_t first) {
    int32_t behind = first;
    for (int32_t i = 1; i < text->count; i++) {
        int32_t kind = (first + i) % text->count;
        if (taken[kind] * text->kinds[behind].count < taken[behind] * text->kinds[kind].count)
            behind = kind;
    }
    return behind;
}

/* Neighbours in a file are unlike each other, so the seed only chooses where each file starts. */
qd_openings qd_openings_new(qd_selection from) {
    qd_builtin text =
        qd_builtin_read(QD_CALIBRATION_TEXT, from.tokenizer, from.vocabulary, from.model_folder);
    int32_t count = 0;
    for (int32_t kind = 0; kind < text.count; kind++)
        count += text.kinds[kind].count;
    qd_passage *order = QD_NEW(qd_passage, count + 1);
    QD_AUTOFREE int32_t *taken = QD_NEW(int32_t, text.count);
    uint64_t key = qd_key(from.seed, ORDER_DRAW);
    for (int32_t i = 0; i < count; i++) {
        int32_t index = furthest_behind(&text, taken, (int32_t)(key % (uint64_t)text.count));
        const qd_text_kind *kind = &text.kinds[index];
        uint32_t start = (uint32_t)(qd_key(key, (uint64_t)index) >> 33);
        order[i] = kind->passages[(start + (uint32_t)taken[index]++) % (uint32_t)kind->count];
    }
    static int32_t any_ids[2]; /* for a tokenizer that can spell nothing of it */
    if (!count)
        order[count++].tokens = (qd_tokens){.ids = any_ids, .count = QD_COUNT(any_ids)};
    return (qd_openings){.text = text, .order = order, .count = count, .from = from};
}

void qd_openings_free(qd_openings *openings) {
    qd_builtin_free(&openings->text);
    free(openings->order);
}

static int32_t copy_start(int32_t *ids, const qd_tokens *tokens, int32_t most) {
    int32_t count = QD_MIN((int32_t)tokens->count, most);
    memcpy(ids, tokens->ids, (size_t)count * sizeof *ids);
    return count;
}

/* One that is too long loses its middle, so that it still ends where the assistant's turn opens. */
static int32_t copy_prompt(int32_t *ids, const qd_tokens *prompt, int32_t most) {
    int32_t count = copy_start(ids, prompt, most), end = count / 2;
    memcpy(ids + count - end, prompt->ids + prompt->count - end, (size_t)end * sizeof *ids);
    return count;
}

int32_t qd_openings_for_sample(int32_t *ids, const qd_openings *openings, int32_t index,
                               int32_t most) {
    const qd_passage *passage = &openings->order[index % openings->count];
    bool again = index >= openings->count;
    if (!passage->prompt_count)
        return copy_start(ids, &passage->tokens, again ? QD_MIN(most, SHORT_START) : most);
    int32_t turn = again ? 0 : passage->prompt_count - 1;
    while (turn && passage->prompts[turn].count > (size_t)most)
        turn--;
    return copy_prompt(ids, &passage->prompts[turn], most);
}

/* Decoding need not be random, so a passage that comes again is cut somewhere else. */
int32_t qd_openings_for_prompt(int32_t *ids, const qd_openings *openings, int32_t index,
                               int32_t text_length, int32_t most) {
    const qd_passage *passage = &openings->order[index % openings->count];
    int32_t turn = index / openings->count;
    if (turn < passage->prompt_count)
        return copy_prompt(ids, &passage->prompts[turn], most);
    int32_t longest = QD_MIN(QD_MIN(text_length, most), (int32_t)passage->tokens.count);
    float draw = qd_uniform(qd_key(qd_key(openings->from.seed, LENGTH_DRAW), (uint64_t)index));
    return copy_start(ids, &passage->tokens, longest - (int32_t)(0.75F * draw * (float)longest));
}

/* What does not fit a sample waits for the other passages, so each sample starts at a new one. */
qd_samples qd_openings_pack(const qd_openings *openings, int32_t count, int32_t length) {
    int32_t first_token = qd_tokenizer_first_token(openings->from.tokenizer);
    int32_t end_token = openings->from.end_token;
    QD_AUTOFREE size_t *used = QD_NEW(size_t, openings->count);
    size_t size = (size_t)length, wanted = (size_t)count * size;
    qd_tokens out = {0};
    for (int32_t i = 0, left = openings->count; left && out.count < wanted;
         i = (i + 1) % openings->count) {
        const qd_passage *passage = &openings->order[i];
        size_t rest = passage->tokens.count - used[i];
        if (!rest)
            continue;
        qd_tokens_add(&out, &first_token,
                      used[i] && out.count % size == 0 && first_token >= 0 && length > 1);
        size_t taken = QD_MIN(rest, size - out.count % size);
        qd_tokens_add(&out, passage->tokens.ids + used[i], taken);
        used[i] += taken;
        left -= taken == rest;
        qd_tokens_add(&out, &end_token, out.count % size && end_token >= 0);
    }
    return (qd_samples){.ids = out.ids,
                        .count = out.count ? (int32_t)QD_MAX(out.count / size, 1) : 0,
                        .length = (int32_t)QD_MIN(out.count, size)};
}
