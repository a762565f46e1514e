#include "core/plan/methods.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

// clang-format off
const char qd_method_defaults[] = QD_JSON({
    "weighting": "uniform", "transform": "none", "centred": false,
    "rounding": "gptq", "damping": 0.01, "correction": "none", "by_share": false,
    "aggregation": "routing", "mix_in": 0.0, "calibration.length": 2048,
    "calibration.generated": 0.5});

const qd_method qd_methods[] = {
    {.name = "auto", .alias_of = "frontier"},
    {.name = "rtn", .always = QD_JSON({"rounding": "nearest"})},
    {.name = "gptq"},
    {.name = "quarot", .always = QD_JSON({"transform": "hadamard"})},
    {.name = "flatquant",
     .always = QD_JSON({"transform": "learned", "block_input": "teacher", "rounding": "nearest"})},
    {.name = "fair-calib",
     .always = QD_JSON({"weighting": "prior", "transform": "learned", "rounding": "nearest",
                        "calibration.length": 1024})},
    {.name = "frontier",
     .always = QD_JSON({"correction": "auto", "by_share": true}),
     .for_diffusion = QD_JSON({"weighting": "frontier", "calibration.samples": 384,
                               "probe.samples": 128, "probe.steps": 16}),
     .for_4_bits = QD_JSON({"transform": "learned", "centred": true, "calibration.epochs": 3,
                            "calibration.learning_rate": 0.015})},
    {.name = "clha"}, /* GPTQ already pools the Hessians of layers that share an expert */
    {.name = "clha-mp", .extra_shared_expert_bits = 1},
};
// clang-format on

const size_t qd_method_count = QD_COUNT(qd_methods);

const qd_method *qd_method_named(const char *name) {
    for (const qd_method *method = qd_methods; method < qd_methods + qd_method_count; method++)
        if (strcmp(method->name, name) == 0)
            return method->alias_of ? qd_method_named(method->alias_of) : method;
    assert(!"the name is a method's");
    abort();
}
