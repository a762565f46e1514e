#include "core/eval/lockstep.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/stability.h"
#include "core/eval/statistics.h"

typedef struct {
    qd_model *const *models;
    qd_decoding settings;
    int32_t count;                     /* prompts */
    double *flips, *commit_kl;         /* per prompt; the second is a sum over its commits */
    int32_t *first_flips;              /* per prompt, or -1 */
    double *squared;                   /* per step, summed over every slot */
    qd_stability *stability[QD_SIDES]; /* per slot */
} tally;

/* Both models predict every slot of their own canvas. Returns the teacher's hidden states. */
static qd_mat predict_freely(tally *t, qd_denoiser *const sides[QD_SIDES]) {
    int32_t slots = qd_denoiser_slots(sides[QD_TEACHER]), step = sides[QD_TEACHER]->step;
    qd_prediction predictions[QD_SIDES];
    for (int side = 0; side < QD_SIDES; side++)
        predictions[side] = (qd_prediction){
            t->models[side], qd_denoiser_hidden(sides[side], t->models[side], NULL, slots),
            sides[side]->choices};
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, slots);
    qd_predict_pair(distances, predictions[QD_TEACHER], predictions[QD_QUANTIZED], NULL);
    for (int32_t slot = 0; slot < slots; slot++)
        t->squared[step] += distances[slot].squared;
    return predictions[QD_TEACHER].hidden;
}

static void note_stability(qd_stability *positions, const qd_denoiser *denoiser) {
    positions += (int64_t)denoiser->first * denoiser->settings.window;
    for (int32_t slot = 0; slot < qd_denoiser_slots(denoiser); slot++)
        if (denoiser->commit_steps[slot] != QD_MASKED)
            qd_stability_note(&positions[slot],
                              denoiser->choices[slot].token ==
                                  denoiser->canvas.tokens[qd_denoiser_place(denoiser, slot)]);
}

/* Gives the quantized model the teacher's canvas, and compares the two where the teacher commits.
 */
static void count_flips(tally *t, const qd_denoiser *teacher, qd_mat teacher_hidden) {
    qd_device *device = t->models[QD_TEACHER]->device;
    QD_AUTOFREE int32_t *slots = QD_NEW(int32_t, qd_denoiser_slots(teacher));
    int32_t count = 0;
    for (int32_t slot = 0; slot < qd_denoiser_slots(teacher); slot++)
        if (teacher->commit_steps[slot] == teacher->step)
            slots[count++] = slot;
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, 2 * count);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, count);
    qd_mat hidden = qd_gather(device, teacher_hidden,
                              qd_arena_copy(&device->scratch, slots, (size_t)count * 4), count);
    qd_model *quantized = t->models[QD_QUANTIZED];
    qd_predict_pair(distances, (qd_prediction){t->models[QD_TEACHER], hidden, choices},
                    (qd_prediction){quantized, qd_denoiser_hidden(teacher, quantized, slots, count),
                                    choices + count},
                    NULL);
    for (int32_t i = 0; i < count; i++) {
        int32_t prompt = teacher->first + slots[i] / t->settings.window;
        t->flips[prompt] += choices[i].token != choices[count + i].token;
        t->commit_kl[prompt] += distances[i].kl;
    }
}

static void note_divergence(tally *t, qd_denoiser *const sides[QD_SIDES], int32_t step) {
    const qd_sequences *a = &sides[QD_TEACHER]->canvas, *b = &sides[QD_QUANTIZED]->canvas;
    int32_t *first_flips = t->first_flips + sides[QD_TEACHER]->first;
    for (int32_t i = 0; i < a->count; i++)
        if (first_flips[i] < 0 && memcmp(a->tokens + a->starts[i], b->tokens + b->starts[i],
                                         (size_t)qd_sequence_length(a, i) * 4) != 0)
            first_flips[i] = step;
}

static void take_step(tally *t, qd_denoiser *const sides[QD_SIDES]) {
    qd_device *device = t->models[QD_TEACHER]->device;
    int32_t step = sides[QD_TEACHER]->step;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat teacher_hidden = predict_freely(t, sides);
    for (int side = 0; side < QD_SIDES; side++) {
        note_stability(t->stability[side], sides[side]);
        qd_denoiser_pick(sides[side]);
    }
    count_flips(t, sides[QD_TEACHER], teacher_hidden);
    for (int side = 0; side < QD_SIDES; side++)
        qd_denoiser_write(sides[side]);
    note_divergence(t, sides, step);
    qd_scratch_rewind(device, mark);
}

static json_t *counting_to(int32_t end) {
    json_t *numbers = json_array();
    for (int32_t i = 0; i < end; i++)
        json_array_append_new(numbers, json_integer(i));
    return numbers;
}

static json_t *report(const tally *t) {
    size_t count = (size_t)t->count, slots = count * (size_t)t->settings.window;
    int32_t steps = t->settings.steps;
    json_t *flips = json_array(), *first_flips = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(flips, json_integer((json_int_t)t->flips[i]));
        json_array_append_new(first_flips, t->first_flips[i] < 0 ? json_null()
                                                                 : json_integer(t->first_flips[i]));
    }
    for (int32_t step = 0; step < steps; step++)
        t->squared[step] /= (double)slots;
    json_t *parts = json_object();
    json_object_set_new(
        parts, "flips",
        json_pack("{s:o, s:o, s:o, s:o}", "mean", qd_json_number(qd_mean(t->flips, count)), "std",
                  qd_json_number(qd_standard_deviation(t->flips, count)), "per_sequence", flips,
                  "commit_kl", qd_json_number(qd_mean(t->commit_kl, count) / t->settings.window)));
    json_object_set_new(parts, "stability_lag",
                        json_pack("{s:o, s:o, s:o}", "lag", counting_to(steps + 1), "teacher",
                                  qd_stability_ccdf(t->stability[QD_TEACHER], slots, steps),
                                  "quantized",
                                  qd_stability_ccdf(t->stability[QD_QUANTIZED], slots, steps)));
    json_object_set_new(
        parts, "post_commit",
        json_pack("{s:o, s:o}", "teacher", qd_stability_summary(t->stability[QD_TEACHER], slots),
                  "quantized", qd_stability_summary(t->stability[QD_QUANTIZED], slots)));
    json_object_set_new(parts, "mse_prob",
                        json_pack("{s:o, s:o, s:o}", "step", counting_to(steps), "mean",
                                  qd_json_numbers(t->squared, (size_t)steps), "first_flip",
                                  first_flips));
    return parts;
}

json_t *qd_lockstep(qd_decoded *decoded, qd_model *const models[QD_SIDES],
                    const qd_sequences *prompts, qd_decoding settings, qd_progress progress) {
    int32_t count = prompts->count;
    int64_t slots = (int64_t)count * settings.window, steps = settings.steps;
    tally t = {models,
               settings,
               count,
               QD_NEW(double, count),
               QD_NEW(double, count),
               QD_NEW(int32_t, count),
               QD_NEW(double, steps),
               {QD_NEW(qd_stability, slots), QD_NEW(qd_stability, slots)}};
    for (int32_t i = 0; i < count; i++)
        t.first_flips[i] = -1;
    *decoded = (qd_decoded){0};
    for (int32_t first = 0; first < count;) {
        qd_denoiser *sides[QD_SIDES];
        for (int side = 0; side < QD_SIDES; side++)
            sides[side] = qd_denoiser_new(models[QD_TEACHER]->arch, settings, prompts, first);
        const qd_sequences *canvas = &sides[QD_TEACHER]->canvas;
        for (int64_t step = 0; step < steps; step++) {
            qd_progress_report(progress, first * steps + step * canvas->count, count * steps);
            if (!first && step == steps / 2)
                qd_sequences_append(&decoded->typical, canvas, INT32_MAX);
            take_step(&t, sides);
        }
        first += canvas->count;
        for (int side = 0; side < QD_SIDES; side++) {
            qd_sequences_append(&decoded->outputs[side], &sides[side]->canvas, settings.window);
            qd_denoiser_free(sides[side]);
        }
    }
    json_t *parts = report(&t);
    void *arrays[] = {t.flips,   t.commit_kl,    t.first_flips,
                      t.squared, t.stability[0], t.stability[1]};
    for (size_t i = 0; i < QD_COUNT(arrays); i++)
        free(arrays[i]);
    return parts;
}

void qd_decoded_free(qd_decoded *decoded) {
    for (int side = 0; side < QD_SIDES; side++)
        qd_sequences_free(&decoded->outputs[side]);
    qd_sequences_free(&decoded->typical);
}
