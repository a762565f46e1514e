#include "core/estimate/rates.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/model/predict.h"
#include "core/quant/hessian.h"
#include "core/quant/round.h"
#include "core/quant/step.h"
#include "core/quant/trainer.h"
#include "core/selftest/selftest.h"
#include "kernels/math/random.h"

enum {
    NARROWEST = 128,
    WIDEST = 2048,
    SHORT = 16,           /* tokens in a sequence, so that attention takes no time */
    NOISE_COUNT = 100003, /* a prime, so that rows do not repeat */
};

/* One layer, with some tokens to take through it. */
typedef struct {
    qd_weights weights; /* first, so that read_noise finds the rig */
    const uint16_t *noise;
    qd_device *device;
    qd_sequences samples;
    qd_rope rope;
    qd_stream stream;
    qd_block *block;
    qd_assignment *assignment;
    qd_targets targets;
    qd_trainer *trainer;
    double start; /* of the clock */
} rig;

static bool has_no_bias(const qd_weights *self, const char *name) {
    (void)self;
    return !strstr(name, "bias");
}

/* From a table, since drawing each weight would take longer than all that is timed. */
static void read_noise(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                       qd_rows rows) {
    const uint16_t *noise = ((const rig *)self)->noise;
    (void)name;
    device->ops->upload(into, noise + rows.first * into.cols % NOISE_COUNT, QD_BF16);
}

static uint16_t *noise_for(int64_t width) {
    int64_t count = QD_MAX(2 * width, WIDEST) * width + NOISE_COUNT;
    uint16_t *noise = QD_NEW(uint16_t, count);
    for (int64_t i = 0; i < count; i++)
        noise[i] = i < NOISE_COUNT ? qd_bf16_narrow(0.1F * (qd_uniform(qd_key(0, i)) - 0.5F))
                                   : noise[i - NOISE_COUNT];
    return noise;
}

static double weight_count(const rig *r) {
    double count = 0;
    QD_EACH_LINEAR (spec, &r->weights.arch)
        count += (double)(spec->shape.rows * spec->shape.cols);
    return count;
}

/* A task prepares, starts the clock, works, and returns seconds_per(its units of work). */
static void start_clock(rig *r) {
    r->device->ops->wait();
    r->start = qd_seconds_now();
}

static double seconds_per(const rig *r, double units) {
    r->device->ops->wait();
    return (qd_seconds_now() - r->start) / units;
}

static const qd_scheme_request weight_only = {.name = "w4a16", .group = 128, .symmetric = true},
                               both_sides = {.name = "w4a4", .symmetric = true};

static void aim(rig *r, const qd_scheme_request *request) {
    free(r->assignment);
    r->assignment = qd_assign(&r->weights.arch, qd_scheme_named(*request));
    r->targets = qd_targets_of(r->block, r->assignment);
    qd_targets_round_inputs(r->targets);
}

/* Those with this trait. */
static void run_steps(rig *r, qd_recipe recipe, const qd_stream *stream, unsigned trait) {
    json_auto_t *report = json_object();
    recipe.assignment = r->assignment;
    QD_EACH_STEP (step, &recipe)
        if (step->traits(&recipe) & trait)
            step->run(&(qd_block_work){&recipe, stream, r->targets, .report = report,
                                       .err = &(qd_error){0}});
}

static void round_targets(rig *r, bool clip_search) {
    for (int32_t i = 0; i < r->targets.count; i++)
        qd_round_nearest(&r->block->arena, &r->targets.items[i], clip_search);
}

static void start_training(rig *r) {
    aim(r, &both_sides);
    for (int32_t i = 0; i < r->targets.count; i++)
        r->targets.items[i].input_absmax =
            qd_arena_floats(&r->block->arena, r->targets.items[i].linear->shape.cols);
    r->trainer = qd_trainer_new(r->targets, (qd_training){.smoothing = 1, .clip_start = 4}, 0);
}

static qd_batch first_rows(rig *r, int64_t rows, qd_mat *state) {
    qd_sequences some = {r->samples.tokens, r->samples.starts, (int32_t)(rows / SHORT)};
    *state = qd_duplicate(r->device, qd_mat_rows(r->stream.input.rows, 0, rows), QD_F32);
    return qd_batch_of(&r->rope, &some);
}

static double time_loading(rig *r, const qd_weights *weights) {
    start_clock(r);
    qd_block_free(qd_block_load(r->device, weights, 0));
    return seconds_per(r, weight_count(r));
}

static double load(rig *r) {
    return time_loading(r, &r->weights);
}

static double rotate(rig *r) {
    aim(r, &weight_only);
    qd_weights *rotated =
        qd_recipe_view(&(qd_recipe){.assignment = r->assignment, .transform = QD_HADAMARD},
                       &r->weights, r->device);
    double seconds = time_loading(r, rotated);
    qd_weights_close(rotated);
    return seconds;
}

static double time_pass(rig *r, int64_t rows) {
    qd_mat state;
    qd_batch batch = first_rows(r, rows, &state);
    start_clock(r);
    qd_block_forward(r->block, &batch, state, (qd_run){0});
    return seconds_per(r, weight_count(r));
}

static double forward(rig *r) {
    return time_pass(r, r->stream.input.rows.rows) / (double)r->stream.input.rows.rows;
}

static double rounded(rig *r) {
    aim(r, &both_sides);
    run_steps(r, (qd_recipe){.transform = QD_HADAMARD}, &r->stream, QD_LEAVES_TRANSFORMS);
    return forward(r);
}

static double integers(rig *r) {
    aim(r, &both_sides);
    run_steps(r, (qd_recipe){.transform = QD_HADAMARD}, &r->stream, QD_LEAVES_TRANSFORMS);
    round_targets(r, false);
    return forward(r);
}

static double thin(rig *r) {
    return time_pass(r, SHORT);
}

static double thin_packed(rig *r) {
    aim(r, &weight_only);
    round_targets(r, false);
    return thin(r);
}

static double time_attention(rig *r, bool backward) {
    qd_device *device = r->device;
    int32_t rows = (int32_t)r->stream.input.rows.rows;
    qd_mat x = qd_as_type(device, r->stream.input.rows, device->work), outputs[4];
    for (size_t i = 0; i < QD_COUNT(outputs); i++)
        outputs[i] = qd_scratch(device, device->work, rows, x.cols);
    qd_mat log_sums = qd_scratch(device, QD_F32, rows, r->weights.arch.heads);
    qd_attention attention = qd_batch_of_spans(&r->rope, &(qd_span){0, rows, 0, rows}, 1).attention;
    attention.head_dim = r->weights.arch.head_dim;
    attention.scale = r->weights.arch.sublayers->attention.scale;
    attention.q = attention.k = attention.v = x;
    start_clock(r);
    device->ops->attend(outputs[0], log_sums, attention);
    if (backward) {
        start_clock(r);
        device->ops->attend_backward(outputs[1], outputs[2], outputs[3], x, outputs[0], log_sums,
                                     attention);
    }
    return seconds_per(r, (double)rows * rows * (double)x.cols);
}

static double attend(rig *r) {
    return time_attention(r, false);
}

static double attend_backward(rig *r) {
    return time_attention(r, true);
}

static double time_step(rig *r, int64_t rows) {
    qd_mat state;
    qd_batch batch = first_rows(r, rows, &state);
    float *loss = qd_arena_floats(&r->device->scratch, 1);
    start_clock(r);
    qd_trainer_gradients(r->trainer, loss, &batch, state,
                         qd_mat_rows(r->stream.input.rows, 0, rows), NULL);
    qd_trainer_update(r->trainer, 0, 1);
    return seconds_per(r, weight_count(r));
}

static double thin_step(rig *r) {
    start_training(r);
    return time_step(r, SHORT);
}

/* The whole step, until measure_width takes the thin one out. */
static double step(rig *r) {
    start_training(r);
    return time_step(r, r->stream.input.rows.rows);
}

static double time_rounding(rig *r, bool clip_search) {
    aim(r, &weight_only);
    const qd_shape shape = r->targets.items->linear->shape;
    start_clock(r);
    qd_round_nearest(&r->block->arena, r->targets.items, clip_search);
    return seconds_per(r, (double)(shape.rows * shape.cols));
}

static double nearest(rig *r) {
    return time_rounding(r, false);
}

static double search(rig *r) {
    return time_rounding(r, true);
}

/* For the layer's first linear, whose input takes no product to reach. */
static double gather(rig *r) {
    aim(r, &weight_only);
    qd_problem problem = {r->targets.items, 0, 1, 1};
    QD_AUTOFREE qd_hessians *hessians = qd_hessians_new(&r->block->arena, problem, false);
    start_clock(r);
    qd_hessians_gather(&hessians, &problem, 1, &r->stream, r->block, NULL, (qd_rounding){true});
    qd_mat x = r->stream.input.rows;
    return seconds_per(r, (double)(x.rows * x.cols * x.cols) / 2);
}

static double solve(rig *r) {
    aim(r, &weight_only);
    qd_stream few = r->stream;
    few.statistics_bytes = r->device->budget.statistics;
    few.samples = &(qd_sequences){r->samples.tokens, r->samples.starts, 1};
    double work = 0;
    QD_EACH_LINEAR (spec, &r->weights.arch)
        work += qd_solver_work((double)spec->shape.rows, (double)spec->shape.cols);
    start_clock(r);
    run_steps(r, (qd_recipe){.rounding = {.gptq = true, .damping = 1}}, &few, QD_NEEDS_TEXT);
    return seconds_per(r, work);
}

static double time_head(rig *r, bool paired) {
    qd_model *model = qd_model_new(r->device, &r->weights, INT64_MAX);
    qd_mat hidden = qd_as_type(r->device, r->stream.input.rows, r->device->work);
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, hidden.rows);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, hidden.rows);
    qd_prediction prediction = {model, hidden, choices};
    start_clock(r);
    if (paired)
        qd_predict_pair(distances, prediction, prediction, NULL);
    else
        qd_predict(prediction, NULL, (qd_sampling){0});
    double seconds = seconds_per(r, (double)(hidden.rows * hidden.cols * model->arch->vocabulary));
    qd_model_free(model);
    return seconds;
}

static double predict(rig *r) {
    return time_head(r, false);
}

static double compare(rig *r) {
    return time_head(r, true);
}

static double (*const tasks[QD_TASKS])(rig *) = {
    [QD_LOAD] = load,
    [QD_ROTATE] = rotate,
    [QD_FORWARD] = forward,
    [QD_ROUNDED] = rounded,
    [QD_PACKED_INTEGERS] = integers,
    [QD_THIN] = thin,
    [QD_THIN_PACKED] = thin_packed,
    [QD_ATTEND] = attend,
    [QD_ATTEND_BACKWARD] = attend_backward,
    [QD_THIN_STEP] = thin_step,
    [QD_STEP] = step,
    [QD_NEAREST] = nearest,
    [QD_SEARCH] = search,
    [QD_GATHER] = gather,
    [QD_SOLVE] = solve,
    [QD_PREDICT] = predict,
    [QD_COMPARE] = compare,
};

static double run_task(rig *r, qd_task task) {
    qd_mark mark = qd_scratch_mark(r->device);
    r->block = qd_block_load(r->device, &r->weights, 0);
    double seconds = tasks[task](r);
    if (r->trainer)
        qd_trainer_free(r->trainer);
    free(r->targets.items);
    qd_block_free(r->block);
    r->trainer = NULL;
    r->targets = (qd_targets){0};
    qd_scratch_rewind(r->device, mark);
    return seconds;
}

/* The best of a few rounds: the first pays for workspace, and others may share the machine. Makes
 * this width the wide one, and returns the seconds that the last round took. */
static double measure_width(qd_rates *rates, qd_device *device, int32_t width) {
    enum { MOST_ROUNDS = 5 };
    QD_AUTOFREE uint16_t *noise = noise_for(width);
    rig r = {{.has = has_no_bias, .read = read_noise}, noise, device};
    json_auto_t *config =
        json_pack("{s:[s], s:i, s:i, s:i, s:i, s:i, s:i}", "architectures", "A2DQwen2LMHeadModel",
                  "num_hidden_layers", 1, "hidden_size", width, "intermediate_size", 2 * width,
                  "num_attention_heads", QD_MAX(width / 128, 4), "vocab_size", WIDEST,
                  "max_position_embeddings", WIDEST);
    qd_arch_parse(&r.weights.arch, config, &(qd_error){0});
    r.rope = (qd_rope){&r.weights.arch, {device}};
    int32_t rows = QD_MAX(width, 512);
    while (qd_sequences_rows(&r.samples) < rows)
        qd_sequences_add(&r.samples, SHORT);
    qd_mark mark = qd_scratch_mark(device);
    r.stream = (qd_stream){device, &r.samples, &r.rope, {qd_scratch(device, QD_F32, rows, width)}};
    device->ops->upload(r.stream.input.rows, noise, QD_BF16);

    double best[QD_TASKS] = {0}, began = qd_seconds_now(), last = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        double start = qd_seconds_now();
        if (start - began > (round < 2 ? 3 : 0.25))
            break;
        for (qd_task task = 0; task < QD_TASKS; task++)
            best[task] = fmin(run_task(&r, task), round ? best[task] : INFINITY);
        last = qd_seconds_now() - start;
    }
    best[QD_STEP] = fmax(best[QD_STEP] - best[QD_THIN_STEP], best[QD_STEP] / 4) / (rows - SHORT);
    for (qd_task task = 0; task < QD_TASKS; task++) {
        rates->narrow[task] = rates->wide[task];
        rates->wide[task].width = width;
        rates->wide[task].seconds = best[task];
    }
    qd_scratch_rewind(device, mark);
    qd_arena_free(&r.rope.arena);
    qd_sequences_free(&r.samples);
    free(r.assignment);
    qd_arch_free(&r.weights.arch);
    return last;
}

/* Work on activations grows with the width and work on weights with its square, so a rate is linear
 * in 1 / width. Far from the timed widths that would magnify noise, hence the bounds. */
double qd_rate(const qd_rates *rates, qd_task task, double width) {
    double narrow = rates->narrow[task].seconds, wide = rates->wide[task].seconds;
    if (!rates->narrow[task].width)
        return wide;
    double place = (1 / width - 1 / rates->wide[task].width) /
                   (1 / rates->narrow[task].width - 1 / rates->wide[task].width);
    double rate = wide + place * (narrow - wide);
    return place < 0 ? fmin(fmax(rate, 0.6 * wide), wide) : fmax(rate, fmin(narrow, wide));
}

static bool measure_host(qd_rates *rates, const char *path, qd_error *err) {
    enum { WORDS = 20000, BYTES = 8 << 20 };
    json_auto_t *words = json_object();
    for (int i = 0; i < WORDS; i++) {
        QD_AUTOFREE char *word = qd_format("word%d", i);
        json_object_set_new(words, word, json_integer(i));
    }
    QD_AUTOFREE char *text = qd_json_text(words);
    char *bytes = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return qd_fail_errno(err, "Cannot time the memory");
    double start = qd_seconds_now();
    memset(bytes, 1, BYTES);
    rates->touch_seconds = qd_seconds_lap(&start) / BYTES;
    json_decref(json_loads(text, 0, NULL));
    rates->parse_seconds = qd_seconds_lap(&start) / (double)strlen(text);
    qd_hash(bytes, BYTES);
    rates->hash_seconds = qd_seconds_lap(&start) / BYTES;
    bool ok = qd_file_write(path, bytes, 1, err);
    rates->file_seconds = qd_seconds_lap(&start);
    ok = ok && qd_file_write(path, bytes, BYTES, err);
    rates->write_seconds = qd_seconds_lap(&start) / BYTES;
    qd_path_remove(path);
    munmap(bytes, BYTES);
    return ok;
}

/* The first line of a file in /proc, or an empty one. */
static char *first_line(const char *path) {
    char line[128] = "";
    FILE *file = fopen(path, "re");
    bool found = file && fgets(line, sizeof line, file);
    if (file)
        fclose(file);
    return qd_format("%s", found ? line : "");
}

static int64_t resident_bytes(void) {
    malloc_trim(0);
    QD_AUTOFREE char *pages = first_line("/proc/self/statm");
    return strtoll(pages + strcspn(pages, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static bool measure_device(qd_rates *rates, const char *id, bool exact, qd_error *err) {
    double start = qd_seconds_now();
    qd_device *device = qd_device_open(id, exact, qd_device_give_up, err);
    bool ok = device && qd_selftest_trust(device, err);
    if (ok) {
        *rates = (qd_rates){.open_seconds = qd_seconds_lap(&start),
                            .device_bytes = device->bytes,
                            .work_size = qd_type_size(device->work),
                            .on_host = device->on_host};
        /* A GPU needs wide layers to show its speed, and a CPU would take too long over them. */
        double seconds = measure_width(rates, device, NARROWEST);
        qd_arena_free(&device->scratch);
        rates->idle_bytes = resident_bytes();
        if (seconds < 1)
            measure_width(rates, device, 4 * NARROWEST);
        if (seconds < 1 && !rates->on_host)
            measure_width(rates, device, WIDEST);
    }
    qd_device_close(device);
    return ok;
}

/* About a third of an H100, with its memory. The host is timed as usual. */
static bool assume_gpu(qd_rates *rates) {
    static const double picoseconds[QD_TASKS] = {[QD_LOAD] = 1000,
                                                 [QD_ROTATE] = 1100,
                                                 [QD_FORWARD] = 0.01,
                                                 [QD_ROUNDED] = 0.015,
                                                 [QD_PACKED_INTEGERS] = 0.008,
                                                 [QD_THIN] = 2,
                                                 [QD_THIN_PACKED] = 3,
                                                 [QD_ATTEND] = 0.05,
                                                 [QD_ATTEND_BACKWARD] = 0.15,
                                                 [QD_THIN_STEP] = 40,
                                                 [QD_STEP] = 0.04,
                                                 [QD_NEAREST] = 10,
                                                 [QD_SEARCH] = 100,
                                                 [QD_GATHER] = 0.015,
                                                 [QD_SOLVE] = 0.1,
                                                 [QD_PREDICT] = 0.01,
                                                 [QD_COMPARE] = 0.02};
    *rates = (qd_rates){.open_seconds = 5,
                        .idle_bytes = (int64_t)2 << 30,
                        .device_bytes = (int64_t)80 << 30,
                        .work_size = 2};
    for (int task = 0; task < QD_TASKS; task++)
        rates->wide[task].seconds = picoseconds[task] * 1e-12;
    return true;
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static char *saved_path(const char *folder, const char *device, bool exact, qd_error *err) {
    qd_digest program;
    if (!qd_file_hash("/proc/self/exe", &program, &(int64_t){0}, err))
        return NULL;
    cpu_set_t processors = {0};
    sched_getaffinity(0, sizeof processors, &processors);
    QD_AUTOFREE char *boot = first_line("/proc/sys/kernel/random/boot_id");
    QD_AUTOFREE char *key = qd_format("%s %s %s %d %d %s %s %s", program.hex, boot, device, exact,
                                      CPU_COUNT(&processors), variable("OMP_NUM_THREADS"),
                                      variable("CUDA_VISIBLE_DEVICES"), variable("QUANTD_CPU"));
    return qd_format("%s/rates-%s", folder, qd_hash(key, strlen(key)).hex);
}

static bool load_saved(qd_rates *rates, const char *path) {
    qd_mapping saved;
    bool found = qd_mapping_open(&saved, path, &(qd_error){0}) && saved.size == sizeof *rates;
    if (found)
        memcpy(rates, saved.bytes, sizeof *rates);
    qd_mapping_close(&saved);
    return found;
}

bool qd_rates_obtain(qd_rates *rates, const char *folder, const char *device, bool exact,
                     qd_error *err) {
    QD_AUTOFREE char *path = saved_path(folder, device, exact, err);
    if (!path || load_saved(rates, path))
        return path;
    /* One process at a time, or they would time each other. */
    int lock = open(folder, O_RDONLY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    bool ok = load_saved(rates, path) ||
              ((strcmp(device, "remote") == 0 ? assume_gpu(rates)
                                              : measure_device(rates, device, exact, err)) &&
               measure_host(rates, path, err) && qd_file_write(path, rates, sizeof *rates, err));
    close(lock);
    return ok;
}
