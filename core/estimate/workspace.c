/* kernels/cuda has three buffers that only grow, so each ends at the most that any operation asks
 * of it. The counts here follow those operations, and must not fall short of them. */
#include "core/estimate/workspace.h"

#include "core/estimate/places.h"
#include "core/quant/factors.h"
#include "core/quant/solver.h"

enum {
    /* An allowance for the libraries' code and buffers, and for all that is too small to count. */
    LIBRARY_BYTES = 512 << 20,
    GPTQ_STRIP = 128,
    MOST_SUMS = 1 << 26,
    BAND_ROWS = 256, /* integer sums are held in multiples of so many rows */
    TRANSFORM_BLOCKS = 528,
    TILE_PADDING = 24,
};

typedef struct {
    double bytes[3];
} buffers;

static void ask(buffers *b, double first, double second, double third) {
    *b = (buffers){{fmax(b->bytes[0], first), fmax(b->bytes[1], second), fmax(b->bytes[2], third)}};
}

static double most_tokens(const qd_input_sizes *job) {
    double decoded = job->prompts.longest +
                     fmax(job->options->generation.window, job->options->probe.text.window);
    double evaluated = fmax(job->evaluation_samples.longest,
                            job->evaluation_prompts.longest + job->options->evaluation.text.window);
    double batch = job->samples.longest * fmax(job->recipe.training.batch, 1);
    return fmax(fmax(qd_pass_rows(&job->arch), batch), fmax(decoded, evaluated));
}

static void ask_for_linear(buffers *b, const qd_input_sizes *job, qd_place_shape shape,
                           double tokens) {
    const qd_recipe *recipe = &job->recipe;
    bool quantizes = job->options->type == QD_QUANTIZE;
    double rows = (double)shape.rows / shape.experts, cols = (double)shape.cols;
    if (quantizes && recipe->rounding.gptq) { /* gptq.cu: the pulls, and a strip's errors */
        double solved = rows * qd_solved_together(shape.spec->shape);
        ask(b, 4 * solved * cols, 4 * solved * GPTQ_STRIP, 0);
    }
    /* pack.cu: both sides as bytes, and a band of sums */
    if (qd_multiplies_codes(recipe->assignment->activations, recipe->assignment->nominal.grid))
        ask(b, rows * (cols + 4), tokens * (cols + 4),
            4 * fmin(tokens * rows, MOST_SUMS + BAND_ROWS * rows));
    /* quantize_backward.cu: each block's tiles and partial gradients, and the clips' gradients */
    if (recipe->transform == QD_LEARNED) {
        qd_transform factors = qd_factors_of(shape.spec);
        double a = factors.a + TILE_PADDING, c = factors.c + TILE_PADDING;
        double groups = cols / (double)qd_grid_group(recipe->assignment->nominal.grid, shape.cols);
        ask(b, 2.0 * TRANSFORM_BLOCKS * (a * a + c * c + 3 * a * c),
            4.0 * TRANSFORM_BLOCKS * (cols + a * a + c * c), 8 * (double)shape.rows * groups);
    }
}

int64_t qd_workspace_bytes(const qd_input_sizes *job, const qd_rates *rates) {
    if (rates->on_host)
        return 0;
    buffers b = {0};
    double tokens = most_tokens(job);
    for (int32_t place = 0; place < job->arch.layers * QD_SITES; place++) {
        qd_place_shape shape = qd_shape_at(&job->arch, place);
        if (shape.rows)
            ask_for_linear(&b, job, shape, tokens);
    }
    return LIBRARY_BYTES + (int64_t)(b.bytes[0] + b.bytes[1] + b.bytes[2]);
}
