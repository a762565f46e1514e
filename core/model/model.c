#include "core/model/model.h"

#include "core/base/memory.h"
#include "core/model/canvas.h"

/* The head's rows from `first` on that are multiplied at once. */
static qd_linear read_head(const qd_model *model, qd_arena *arena, int64_t first) {
    const qd_tensor_spec *spec = qd_arch_head(model->arch);
    qd_name name = qd_spec_name(spec);
    qd_linear piece = qd_linear_piece(spec, QD_MIN(QD_HEAD_ROWS, spec->shape.rows - first));
    piece.weight = qd_arena_mat(arena, model->device->work, piece.shape.rows, piece.shape.cols);
    model->weights->read(model->weights, model->device, piece.weight, name.text, (qd_rows){first});
    return piece;
}

static void keep_head(qd_model *model, int64_t budget) {
    qd_device *device = model->device;
    int64_t rows = model->arch->vocabulary, cols = model->arch->width;
    qd_linear whole = qd_linear_of(model->arch->head);
    int64_t prepacked = qd_linear_prepacked_bytes(device, &whole);
    if ((prepacked ? prepacked : rows * cols * qd_type_size(device->work)) > budget)
        return;
    model->head = QD_NEW(qd_linear, qd_ceil_div(rows, QD_HEAD_ROWS));
    for (int64_t first = 0; first < rows; first += QD_HEAD_ROWS) {
        qd_mark mark = qd_scratch_mark(device);
        qd_linear *piece = &model->head[first / QD_HEAD_ROWS];
        *piece = read_head(model, prepacked ? &device->scratch : &model->arena, first);
        if (prepacked)
            qd_linear_prepack(piece, &model->arena);
        qd_scratch_rewind(device, mark);
    }
}

static int64_t most_routed_weights(const qd_arch *arch) {
    int64_t most = 0;
    for (const qd_block_spec *block = arch->blocks; block < arch->blocks + arch->block_count;
         block++) {
        int64_t weights = 0;
        QD_EACH_LINEAR (spec, block)
            weights += qd_is_routed(spec) ? spec->shape.rows * spec->shape.cols : 0;
        most = QD_MAX(most, weights);
    }
    return most;
}

/* A pool that runs once is best read as it does, since idle experts then cost nothing. One that
 * layers share is worth holding meanwhile. Returns what that takes of the budget. */
static int64_t plan_pools(qd_model *model, int64_t budget) {
    const qd_arch *arch = model->arch;
    const qd_device *device = model->device;
    /* The job's least already has room for it, unless that was counted in groups. */
    int64_t bytes =
        device->budget.grouped ? most_routed_weights(arch) * qd_type_size(device->work) : 0;
    model->holds_pools = qd_arch_shares_pools(arch) && bytes <= budget;
    return model->holds_pools ? bytes : 0;
}

qd_model *qd_model_new(qd_device *device, const qd_weights *weights, int64_t budget) {
    const qd_arch *arch = &weights->arch;
    qd_model *model = QD_NEW(qd_model, 1);
    *model = (qd_model){.device = device,
                        .weights = weights,
                        .arch = arch,
                        .rope = {.arch = arch, .arena = {device}},
                        .arena = {device},
                        .blocks = QD_NEW(qd_block *, arch->block_count)};
    qd_mat gain = qd_weights_load(weights, &model->arena, arch->final_norm);
    qd_rescale(device, gain, arch->logit_scale); /* the head is linear, so this scales its output */
    model->final_norm = gain.data;
    budget -= plan_pools(model, budget);
    keep_head(model, budget);
    model->budget = budget - qd_arena_bytes(&model->arena);
    return model;
}

void qd_model_free(qd_model *model) {
    if (!model)
        return;
    for (int32_t i = 0; i < model->arch->block_count; i++)
        qd_block_free(model->blocks[i]);
    qd_arena_free(&model->rope.arena);
    qd_arena_free(&model->arena);
    free(model->head);
    free(model->blocks);
    free(model);
}

/* Each layer's own input, from a state whose x is the tokens' embeddings:
 * (norm(projection x / sqrt(width)) + table[token] sqrt(size)) / sqrt(2) */
static void embed_layer_inputs(qd_device *device, const qd_weights *weights, qd_mat state,
                               const int32_t *tokens) {
    const qd_arch *arch = &weights->arch;
    const qd_tensor_spec *table = arch->layer_inputs.table;
    qd_mat inputs = qd_mat_cols(state, arch->layer_inputs.carried, table->shape.cols);
    qd_mark mark = qd_scratch_mark(device);
    qd_mat gain = qd_weights_load(weights, &device->scratch, arch->layer_inputs.norm);
    qd_mat projection = qd_weights_load(weights, &device->scratch, arch->layer_inputs.projection);
    qd_rescale(device, gain, (float)M_SQRT1_2);
    qd_multiply(device, inputs, qd_as_type(device, qd_residual(arch, state), device->work),
                projection, QD_TRANSPOSE_B);
    device->ops->norm(inputs, inputs, gain.data, gain.cols, arch->epsilon * (float)arch->width);
    qd_mat rows = qd_scratch(device, QD_F32, inputs.rows, inputs.cols);
    weights->read(weights, device, rows, qd_spec_name(table).text, (qd_rows){.list = tokens});
    device->ops->add(inputs, rows, sqrtf((float)gain.cols / 2));
    qd_scratch_rewind(device, mark);
}

void qd_embed(const qd_batch *batch, const qd_weights *weights, qd_mat state, const int32_t *tokens,
              qd_mat signals) {
    qd_device *device = batch->device;
    const qd_arch *arch = &weights->arch;
    if (state.cols > arch->width)
        device->ops->zero(state);
    qd_mat x = qd_residual(arch, state);
    weights->read(weights, device, x, qd_spec_name(arch->embedding).text,
                  (qd_rows){.list = tokens});
    qd_rescale(device, x, arch->embedding_scale);
    if (arch->layer_inputs.table)
        embed_layer_inputs(device, weights, state, tokens);
    if (qd_refines_canvas(arch))
        qd_condition(batch, weights, x, signals);
}

static void run_block(qd_model *model, int32_t index, const qd_batch *batch, qd_mat state,
                      qd_run run) {
    qd_block *block = model->blocks[index];
    if (!block) {
        block = qd_block_open(model->device, model->weights, index);
        if (model->holds_pools)
            qd_block_hold(block);
        int64_t kept = qd_block_settle(block, model->budget);
        model->budget -= kept;
        model->blocks[index] = kept ? block : NULL;
    }
    qd_block_forward(block, batch, state, run);
    if (!model->blocks[index])
        qd_block_free(block);
}

void qd_model_run_block(qd_model *model, int32_t index, const qd_batch *batch, qd_mat state,
                        qd_run run) {
    const qd_block *kept = model->blocks[index];
    const int64_t sizes[] = {kept ? qd_arena_bytes(&kept->arena) + qd_arena_bytes(&kept->dense) : 0,
                             batch->rows, batch->attention.most_keys, run.wanted_count,
                             run.tapes != NULL};
    uint64_t key = model->device->count ? model->device->block_kinds[index] : 0;
    for (size_t i = 0; i < QD_COUNT(sizes); i++)
        key = qd_key(key, (uint64_t)sizes[i]);
    QD_TURN (model->device, &model->turns, key)
        run_block(model, index, batch, state, run);
}

static void run_batch(qd_model *model, qd_mat hidden, const qd_batch *batch, qd_extension fresh,
                      const int32_t *rows) {
    qd_device *device = model->device;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat state = qd_scratch(device, QD_F32, batch->rows, model->arch->state_width);
    qd_embed(batch, model->weights, state, fresh.tokens, fresh.signals);
    qd_run last = {.wanted = qd_arena_copy(&device->scratch, rows, (size_t)hidden.rows * 4),
                   .wanted_count = hidden.rows};
    for (int32_t i = 0, count = model->arch->block_count; i < count; i++)
        qd_model_run_block(model, i, batch, state, i == count - 1 ? last : (qd_run){0});
    device->ops->norm(hidden, qd_mat_rows(qd_residual(model->arch, state), 0, hidden.rows),
                      model->final_norm, hidden.cols, model->arch->epsilon);
    qd_scratch_rewind(device, mark);
}

void qd_model_extend(qd_model *model, qd_mat hidden, qd_mat cache, qd_extension fresh,
                     const int32_t *rows) {
    qd_mark mark = qd_scratch_mark(model->device);
    qd_batch batch = qd_batch_of_spans(&model->rope, fresh.spans, fresh.count);
    batch.cache = cache;
    batch.host_spans = fresh.spans;
    batch.memory = fresh.memory;
    run_batch(model, hidden, &batch, fresh, rows);
    qd_scratch_rewind(model->device, mark);
}

static void run_pass(qd_model *model, qd_mat hidden, const qd_sequences *pass,
                     const int32_t *rows) {
    QD_AUTOFREE int32_t *local = QD_NEW(int32_t, hidden.rows);
    for (int64_t i = 0; i < hidden.rows; i++)
        local[i] = rows[i] - pass->starts[0];
    qd_mark mark = qd_scratch_mark(model->device);
    qd_batch batch = qd_batch_of(&model->rope, pass);
    run_batch(model, hidden, &batch, (qd_extension){.tokens = pass->tokens + pass->starts[0]},
              local);
    qd_scratch_rewind(model->device, mark);
}

qd_mat qd_model_hidden(qd_model *model, const qd_sequences *sequences, const int32_t *rows,
                       int64_t count) {
    qd_mat hidden = qd_scratch(model->device, model->device->work, count, model->arch->width);
    int64_t done = 0;
    for (int32_t first = 0; done < count;) {
        qd_sequences pass = qd_sequences_pass(sequences, first, model->arch);
        int64_t end = done;
        while (end < count && rows[end] < pass.starts[pass.count])
            end++;
        if (end > done)
            run_pass(model, qd_mat_rows(hidden, done, end - done), &pass, rows + done);
        done = end;
        first += pass.count;
    }
    return hidden;
}

/* A resident head is multiplied in the same pieces, since a product's shape can decide its bits. */
qd_mat qd_model_logits(qd_model *model, qd_mat hidden) {
    qd_device *device = model->device;
    qd_mat logits = qd_scratch(device, QD_F32, hidden.rows, model->arch->vocabulary);
    qd_mark mark = qd_scratch_mark(device);
    qd_turns turns = {0};
    for (int64_t first = 0; first < logits.cols; first += QD_HEAD_ROWS)
        QD_TURN (device, &turns, QD_MIN(QD_HEAD_ROWS, logits.cols - first)) {
            qd_linear piece = model->head ? model->head[first / QD_HEAD_ROWS]
                                          : read_head(model, &device->scratch, first);
            qd_linear_forward(device, qd_mat_cols(logits, first, piece.shape.rows), &piece,
                              (qd_linear_input){.quantized = {hidden}}, NULL, false);
            qd_scratch_rewind(device, mark);
        }
    if (model->arch->logit_cap > 0)
        device->ops->soft_cap(logits, model->arch->logit_cap);
    return logits;
}

void qd_model_mix_embeddings(qd_mat out, qd_model *model, qd_mat shares) {
    qd_device *device = model->device;
    qd_name name = qd_spec_name(model->arch->embedding);
    qd_mark mark = qd_scratch_mark(device);
    qd_turns turns = {0};
    for (int64_t first = 0; first < shares.cols; first += QD_HEAD_ROWS) {
        int64_t count = QD_MIN(QD_HEAD_ROWS, shares.cols - first);
        QD_TURN (device, &turns, count) {
            qd_mat rows = model->head && model->arch->tied
                              ? model->head[first / QD_HEAD_ROWS].weight
                              : (qd_mat){0};
            if (!rows.data) {
                rows = qd_scratch(device, device->work, count, out.cols);
                model->weights->read(model->weights, device, rows, name.text, (qd_rows){first});
            }
            qd_multiply(device, out, qd_mat_cols(shares, first, count), rows,
                        first ? QD_ACCUMULATE : 0);
            qd_scratch_rewind(device, mark);
        }
    }
    qd_rescale(device, out, model->arch->embedding_scale);
}
