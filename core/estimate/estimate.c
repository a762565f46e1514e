/* The device's memory and time come from rehearsing the job. The host's and the disk's are short
 * formulas. `./dev bench estimate` shows how well they hold. */
#include "core/estimate/estimate.h"

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/estimate/rehearsal.h"
#include "core/worker/cache.h"

enum {
    ENTRY_BYTES = 130,       /* of a tensor, in a header or in the index */
    DESCRIPTION_BYTES = 900, /* of a block, in the manifest, the card and its shard's metadata */
    PARSED_BYTES = 9,        /* of memory, for each byte of a tokenizer's files */
};

typedef struct {
    qd_rehearsal whole, least; /* at the least: with whole pools of experts, and in any way */
    qd_rehearsal roomy;  /* under the budget of an idle device, which tells whether that is tight */
    qd_rehearsal actual; /* as the worker will then run */
    bool grouped;        /* under that budget */
} rehearsals;

static bool find_least(rehearsals *r, const qd_input_sizes *job, const qd_rates *rates) {
    bool routes = job->weights->arch.experts.count;
    if (!qd_rehearse(&r->whole, job, rates, (qd_budget){0}, true) ||
        (routes && !qd_rehearse(&r->least, job, rates, (qd_budget){.grouped = true}, true)))
        return false;
    if (!routes || r->whole.peak <= r->least.peak)
        r->least = r->whole;
    return true;
}

static bool rehearse(rehearsals *r, const qd_input_sizes *job, const qd_rates *rates) {
    if (!find_least(r, job, rates))
        return false;
    qd_needs needs = {.limit = job->options->memory_limit,
                      .least = r->least.peak,
                      .whole = r->whole.peak,
                      .workspace = r->least.workspace};
    qd_budget budget = qd_budget_of(rates->device_bytes, rates->on_host, needs);
    r->grouped = budget.grouped;
    r->actual = r->roomy = budget.grouped ? r->least : r->whole;
    int64_t least = r->actual.peak;
    if (budget.bytes <= least)
        return true;
    /* No job holds less than its least, so a budget can be known to be tight without a count. */
    if (!qd_budget_is_tight(budget, least) && !qd_rehearse(&r->roomy, job, rates, budget, false))
        return false;
    r->actual = r->roomy;
    return !qd_budget_is_tight(budget, r->roomy.peak) ||
           qd_rehearse(&r->actual, job, rates, budget, true);
}

/* In bytes. */
typedef struct {
    double table; /* the embedding */
    double shards, artifact;
} files;

/* ggml's types lie in the shards as codes, with a float for each group's scale and zero. */
static double shard_bytes(qd_assigned a) {
    double bits =
        a.type->ggml_block
            ? a.grid.bits +
                  (8.0 * qd_type_size(a.grid.scale_type) + 32 * !a.grid.symmetric) / a.grid.group
            : qd_stored_bits((qd_typed_grid){a.type, a.grid}, a.spec->shape.cols);
    return (double)a.weights * bits / 8;
}

/* A tied head is stored once, unless a rotation unties it. */
static files files_of(const qd_input_sizes *job, const qd_rehearsal *counted) {
    const qd_arch *arch = &job->weights->arch;
    files found = {.table = (double)arch->vocabulary * arch->width * qd_type_size(job->type)};
    if (job->options->type != QD_QUANTIZE)
        return found;
    qd_artifact_sizes sizes = {.arch = arch,
                               .assignment = job->recipe.assignment,
                               .request = job->options->json,
                               .type = job->type,
                               .unquantized =
                                   job->tensor_bytes + (arch->tied && !counted->tied) * found.table,
                               .tokenizer = job->tokenizer_bytes};
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, sizes.assignment);) {
        sizes.unquantized -= (double)a.weights * qd_type_size(job->type);
        sizes.shards += shard_bytes(a);
    }
    /* A packed module has three tensors, each named twice. */
    sizes.shards += sizes.unquantized + counted->input_bytes + 4 * ENTRY_BYTES * job->tensor_count;
    found.shards = sizes.shards;
    found.artifact = (job->format->size ? job->format->size(&sizes) : sizes.shards) +
                     job->copied_bytes + DESCRIPTION_BYTES * (4.0 + arch->block_count);
    return found;
}

/* Each block is written while the next computes. */
static void add_writing(qd_rehearsal *counted, const qd_input_sizes *job, const qd_rates *rates,
                        files sizes) {
    double per_byte = rates->write_seconds + rates->hash_seconds;
    double outer = fmin(sizes.table * (counted->tied ? 1 : 2), sizes.shards);
    counted->seconds[QD_PART_CALIBRATE] =
        fmax(counted->seconds[QD_PART_CALIBRATE],
             3 * rates->file_seconds * job->weights->arch.block_count +
                 (sizes.shards - outer) * per_byte);
    counted->seconds[QD_PART_EXPORT] +=
        12 * rates->file_seconds +
        per_byte * (outer + (job->format->keeps_shards ? job->copied_bytes : sizes.artifact));
}

static json_t *rounded_seconds(double seconds) {
    return qd_json_number(ceil(seconds * 100) / 100);
}

/* {"estimate": what the API shows, "costs": {"total": seconds, "parts": [seconds of one run],
 * "advice": how to need less memory, or null, "roomy_bytes" and "whole_bytes": for
 * qd_device_budget}} */
static json_t *estimate_of(const qd_input_sizes *job, const qd_rates *rates) {
    rehearsals all;
    if (!rehearse(&all, job, rates))
        return NULL;
    const qd_arch *arch = &job->weights->arch;
    qd_rehearsal *counted = &all.actual;
    files sizes = files_of(job, counted);
    bool quantizes = job->options->type == QD_QUANTIZE;
    if (quantizes)
        add_writing(counted, job, rates, sizes);
    double traces = qd_is_autoregressive(arch) ? 0
                                               : 4.0 * job->evaluation.prompts.count * arch->width *
                                                     job->options->evaluation.text.window;
    /* Rows are picked from each model's embedding, and their pages then stay. A block's codes are
     * in its shard, and before that on the host too if they are made in groups. */
    double mapped = (qd_evaluation_is_empty(&job->evaluation) ? 1 : 2) * sizes.table +
                    (1 + all.grouped) * sizes.shards / arch->block_count + traces;
    double touched = mapped + (rates->on_host ? (double)counted->peak : counted->state_file_bytes);
    double host = (double)rates->idle_bytes + PARSED_BYTES * job->tokenizer_bytes + touched;
    double disk = sizes.artifact + (quantizes && !job->format->keeps_shards) * sizes.shards +
                  traces + counted->state_file_bytes;

    double start = rates->open_seconds + job->tokenizer_bytes * rates->parse_seconds +
                   touched * rates->touch_seconds;
    double total = 0, parts[QD_PARTS];
    json_t *stages = json_pack("{s:o}", "start", rounded_seconds(start));
    if (counted->seconds[QD_PART_GENERATE] > 0) /* so that the stages are in their order */
        json_object_set_new(stages, qd_part_stage(QD_PART_GENERATE), json_real(0));
    for (qd_part_kind part = 0; part < QD_PARTS; part++) {
        const char *stage = qd_part_stage(part);
        double seconds = counted->seconds[part];
        parts[part] = seconds / fmax(counted->runs[part], 1);
        total += seconds;
        if (seconds > 0)
            json_object_set_new(stages, stage,
                                rounded_seconds(qd_json_real(stages, stage) + seconds));
    }
    json_t *shown =
        json_pack("{s:o, s:o, s:I, s:I, s:I, s:I, s:o, s:I}", "seconds",
                  rounded_seconds(start + total), "stage_seconds", stages, "host_bytes",
                  (json_int_t)host, "device_bytes", (json_int_t)counted->peak, "least_device_bytes",
                  (json_int_t)all.least.peak, "disk_bytes", (json_int_t)disk, "artifact_bytes",
                  quantizes ? json_integer((json_int_t)sizes.artifact) : json_null(),
                  "workspace_bytes", (json_int_t)all.least.workspace);
    return json_pack("{s:o, s:{s:o, s:o, s:s?, s:I, s:I}}", "estimate", shown, "costs", "total",
                     qd_json_number(total), "parts", qd_json_numbers(parts, QD_PARTS), "advice",
                     all.least.advice, "roomy_bytes",
                     (json_int_t)QD_MAX(all.roomy.peak, counted->peak), "whole_bytes",
                     (json_int_t)all.whole.peak);
}

json_t *qd_job_estimate(const char *folder, const char *device, qd_error *err) {
    qd_worker w = {.folder = folder, .result = json_object(), .warnings = json_array(), .err = err};
    QD_AUTOFREE char *cache = qd_worker_cache_folder(&w);
    qd_rates rates;
    qd_input_sizes sizes = {0};
    bool ok = qd_worker_read_plan(&w) && qd_size_inputs(&w, &sizes) && qd_folder_make(cache, err) &&
              qd_rates_obtain(&rates, cache, device, w.options.exact, err);
    json_t *estimate = ok ? estimate_of(&sizes, &rates) : NULL;
    if (estimate) {
        json_object_set(estimate, "expected", w.result);
        json_object_set(estimate, "warnings", w.warnings);
    }
    qd_input_sizes_free(&sizes);
    qd_worker_close(&w);
    return estimate;
}
