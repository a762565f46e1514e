#include "core/quant/report.h"

#include "core/base/json.h"
#include "core/base/memory.h"

qd_mat qd_rounding_change(qd_device *device, qd_problem problem) {
    const qd_linear *linear = problem.target->linear;
    qd_mat weight = linear->weight;
    qd_mat change = qd_duplicate(device, weight, device->work);
    qd_mark mark = qd_scratch_mark(device);
    qd_mat rounded = qd_scratch(device, QD_F32, weight.rows, weight.cols);
    qd_linear_unpack(device, rounded, linear, 0);
    device->ops->add(change, rounded, -1);
    qd_scratch_rewind(device, mark);
    return change;
}

static json_t *outlier_of(qd_device *device, const float *columns, int64_t count) {
    int64_t largest = 0;
    QD_AUTOFREE float *absmax = QD_NEW(float, count);
    qd_device_read(device, absmax, columns, (size_t)count * 4);
    for (int64_t j = 0; j < count; j++)
        largest = absmax[j] > absmax[largest] ? j : largest;
    return json_pack("{s:I, s:o}", "channel", (json_int_t)largest, "value",
                     qd_json_number(absmax[largest]));
}

json_t *qd_largest_activation(const qd_stream *stream, const qd_arch *arch) {
    qd_device *device = stream->device;
    qd_mark mark = qd_scratch_mark(device);
    float *columns = qd_arena_floats(&device->scratch, arch->width);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);)
        device->ops->column_absmax(columns, qd_residual(arch, qd_pass_open(&pass, stream->input)));
    json_t *largest = outlier_of(device, columns, arch->width);
    qd_scratch_rewind(device, mark);
    return largest;
}

static bool is_larger(const json_t *outlier, const json_t *other) {
    double value = qd_json_real(outlier, "value"), others = qd_json_real(other, "value");
    return value != others
               ? value > others
               : qd_json_integer(outlier, "channel") < qd_json_integer(other, "channel");
}

/* A later run of a pool's experts goes on with the entry that its first run made. Each may have
 * seen only its own experts' inputs. */
static json_t *entry_for(json_t *linears, const qd_solver *solver, const qd_hessians *hessians,
                         int32_t use) {
    const qd_linear *linear = solver->problem.target->linear;
    const qd_tensor_spec *spec = linear->spec;
    json_auto_t *largest = outlier_of(solver->device, hessians[use].absmax, spec->shape.cols);
    if (linear->first_expert) {
        json_t *entry =
            json_array_get(linears, json_array_size(linears) - (size_t)(spec->uses - use));
        if (is_larger(largest, json_object_get(entry, "largest_input")))
            json_object_set(entry, "largest_input", largest);
        return entry;
    }
    json_t *entry = json_pack("{s:i, s:s, s:s, s:O, s:[], s:[], s:[], s:[], s:[], s:[], s:[]}",
                              "layer", qd_use_of(spec, use)->layer, "input", spec->label, "module",
                              qd_first_module(spec).text, "largest_input", largest, "tokens",
                              "alpha", "error", "signal", "damping", "correction", "fallback");
    json_array_append_new(linears, entry);
    return entry;
}

static void append(json_t *entry, const char *key, json_t *value) {
    json_array_append_new(json_object_get(entry, key), value);
}

void qd_report_add(json_t *linears, const qd_solver *solver, const qd_hessians *hessians,
                   const float *strengths, qd_aggregation aggregation) {
    qd_device *device = solver->device;
    qd_problem problem = solver->problem;
    QD_AUTOFREE double *errors = QD_NEW(double, problem.uses *problem.count);
    QD_AUTOFREE double *signals = QD_NEW(double, problem.uses *problem.count);
    qd_hessians_errors(signals, device, problem, problem.target->linear->weight, hessians,
                       problem.uses);
    qd_hessians_errors(errors, device, problem, qd_rounding_change(device, problem), hessians,
                       problem.uses);
    for (int32_t use = 0; use < problem.uses; use++) {
        const qd_hessians *m = &hessians[use];
        json_t *entry = entry_for(linears, solver, hessians, use);
        for (int32_t e = 0; e < problem.count; e++) {
            double share = m->mass[e] > 0 ? 1 / m->mass[e] : 0, pooled = 0;
            for (int32_t other = 0; other < problem.uses; other++)
                pooled += qd_hessians_alpha(hessians, problem, other, e, aggregation);
            append(entry, "tokens", json_integer(m->tokens[e]));
            append(entry, "alpha",
                   json_real(qd_hessians_alpha(hessians, problem, use, e, aggregation)));
            append(entry, "error", qd_json_number(errors[use * problem.count + e] * share));
            append(entry, "signal", qd_json_number(signals[use * problem.count + e] * share));
            append(entry, "damping", json_real(round(solver->dampings[e] * 1e9) / 1e9));
            append(entry, "correction", json_real(strengths ? strengths[e] : 0));
            append(entry, "fallback",
                   solver->dampings[e] > 0 ? json_null()
                                           : json_string(pooled > 0 ? "singular" : "no_tokens"));
        }
    }
}
