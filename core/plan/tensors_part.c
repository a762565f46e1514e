#include "core/plan/tensors_part.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/layers.h"
#include "core/export/gguf.h"
#include "core/plan/offers.h"
#include "core/plan/settings.h"

typedef struct {
    const qd_job_options *options;
    const qd_arch *arch;
    const qd_assignment *assignment;
    const char *float_type; /* of what is left alone */
    const json_t *prices, *layers;
} describing;

/* GPTQ's error over the signal, added up over the layers that use the stack. NaN if it has none. */
static double stack_error(const json_t *layers, const qd_tensor_spec *spec) {
    qd_name name = qd_first_module(spec);
    double total = NAN;
    size_t i, j;
    const json_t *block, *linear;
    json_array_foreach (layers, i, block)
        json_array_foreach (json_object_get(block, "linears"), j, linear)
            if (qd_json_is(linear, "module", name.text)) {
                double error = qd_linear_total(linear, "error") / qd_linear_total(linear, "signal");
                total = isfinite(error) ? fmax(total, 0) + error : total;
            }
    return total;
}

/* GPTQ measures a whole stack, whose modules so share its error by their rows. */
static double error_of(const describing *d, const qd_tensor_spec *spec, qd_module module) {
    const qd_tensor_grids *grids = qd_grids_of(d->assignment, spec);
    if (!grids)
        return 0;
    if (!d->prices)
        return stack_error(d->layers, spec) * (double)(module.rows * spec->shape.experts) /
               (double)spec->shape.rows;
    double price = 0;
    for (int32_t part = module.part; part < module.end_part; part++)
        price += qd_measured_price(d->options, d->prices, spec, part, grids->parts[part]);
    return price < 0 ? 0 : price;
}

/* A pool's experts have one row for each projection. "error_share" is as yet the error itself. */
static json_t *row_of(const describing *d, const qd_tensor_spec *spec, qd_module module) {
    qd_typed_grid grid = d->assignment->tensors[spec->index].parts[module.part];
    int64_t weights = module.rows * spec->shape.experts * spec->shape.cols;
    double bits = grid.type ? qd_stored_bits(grid, spec->shape.cols)
                            : 8.0 * (double)qd_dtype_size(d->float_type);
    int32_t copies =
        qd_artifact_format_of(d->options) == &qd_gguf_format ? qd_gguf_copies(d->arch, spec) : 1;
    bool grouped = grid.type && !grid.type->ggml_block;
    return json_pack("{s:s, s:o?, s:s, s:o*, s:I, s:o, s:I, s:o}", "name",
                     qd_part_glob(spec, module.part).text, "layer",
                     spec->layer == QD_NO_LAYER ? NULL : json_integer(spec->layer), "type",
                     grid.type ? grid.type->name : d->float_type, "group_size",
                     grouped ? json_integer(grid.grid.group) : NULL, "weights", (json_int_t)weights,
                     "bits_per_weight", qd_json_number(bits), "bytes",
                     (json_int_t)ceil((double)weights * bits / 8) * copies, "error_share",
                     qd_json_number(error_of(d, spec, module)));
}

static double sum_of(const json_t *rows, const char *key) {
    double sum = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        sum += qd_json_real(json_array_get(rows, i), key);
    return sum;
}

static void add_to(json_t *entry, const char *key, json_int_t more) {
    json_object_set_new(entry, key, json_integer(qd_json_integer(entry, key) + more));
}

static void add_byte_shares(json_t *rows) {
    double bytes = sum_of(rows, "bytes");
    size_t i;
    json_t *row;
    json_array_foreach (rows, i, row)
        json_object_set_new(row, "byte_share", qd_json_number(qd_json_real(row, "bytes") / bytes));
}

/* The most bytes come first. */
static json_t *types_of(const json_t *modules) {
    json_auto_t *totals = json_object();
    size_t i;
    const json_t *row;
    json_array_foreach (modules, i, row) {
        const char *type = qd_json_string(row, "type");
        if (!json_object_get(totals, type))
            json_object_set_new(totals, type, json_pack("{s:s}", "type", type));
        add_to(json_object_get(totals, type), "modules", 1);
        add_to(json_object_get(totals, type), "bytes", qd_json_integer(row, "bytes"));
    }
    json_t *types = json_array(), *total;
    const char *type;
    json_object_foreach (totals, type, total) {
        size_t place = 0;
        while (qd_json_integer(json_array_get(types, place), "bytes") >=
               qd_json_integer(total, "bytes"))
            place++;
        json_array_insert(types, place, total);
    }
    add_byte_shares(types);
    return types;
}

json_t *qd_tensors_part(const qd_job_options *options, const qd_arch *arch,
                        const qd_assignment *assignment, qd_type type, const json_t *prices,
                        const json_t *layers) {
    describing d = {.options = options,
                    .arch = arch,
                    .assignment = assignment,
                    .float_type = qd_gguf_float_type(options->json, type),
                    .prices = json_object_size(prices) ? prices : NULL,
                    .layers = layers};
    json_t *modules = json_array(), *row;
    QD_EACH_TENSOR (spec, arch)
        for (qd_module module = {0};
             qd_is_stored(arch, spec) && qd_next_module(&module, spec) && !module.expert;)
            json_array_append_new(modules, row_of(&d, spec, module));
    add_byte_shares(modules);
    double error = sum_of(modules, "error_share");
    size_t i;
    json_array_foreach (modules, i, row) {
        const json_t *own = json_object_get(row, "error_share");
        if (!(error > 0))
            json_object_del(row, "error_share");
        else if (json_is_number(own))
            json_object_set_new(row, "error_share", json_real(json_number_value(own) / error));
    }
    const char *source = d.prices ? "prices" : "layers";
    return json_pack("{s:s*, s:o*, s:o, s:o}", "error_from", error > 0 ? source : NULL,
                     "predicted_kl", d.prices ? qd_json_number(error) : NULL, "types",
                     types_of(modules), "modules", modules);
}
