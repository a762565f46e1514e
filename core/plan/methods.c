#include "core/plan/methods.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

// clang-format off
const char qd_method_defaults[] = QD_JSON({
    "weighting": "uniform", "scaling": "none", "transform": "none", "centred": false,
    "rounding": "gptq", "damping": 0.01, "shrinkage": 0.0, "correction": "none", "by_share": false,
    "aggregation": "routing", "mix_in": 0.0, "calibration.length": 2048,
    "calibration.generated": 0.5, "calibration.relative": false});

const qd_method qd_methods[] = {
    {.name = "auto"},
    {.name = "rtn", .always = QD_JSON({"rounding": "nearest"})},
    {.name = "gptq"},
    {.name = "awq",
     .always = QD_JSON({"scaling": "awq", "block_input": "teacher", "rounding": "nearest",
                        "clip_search": true, "calibration.length": 512})},
    {.name = "smoothquant", .fits_the_model = true,
     .always = QD_JSON({"scaling": "smoothquant", "block_input": "teacher",
                        "rounding": "nearest"})},
    {.name = "quarot", .always = QD_JSON({"transform": "hadamard"})},
    {.name = "flatquant",
     .always = QD_JSON({"transform": "learned", "block_input": "teacher", "rounding": "nearest"})},
    {.name = "fair-calib",
     .always = QD_JSON({"weighting": "prior", "transform": "learned", "rounding": "nearest",
                        "calibration.length": 1024})},
    {.name = "frontier", .fits_the_model = true,
     .always = QD_JSON({"mix_in": 0.5, "damping": 0.05, "shrinkage": 3.0, "correction": "half",
                        "by_share": true}),
     .for_diffusion = QD_JSON({"weighting": "frontier", "calibration.samples": 384,
                               "probe.samples": 128, "probe.steps": 16}),
     .for_4_bits = QD_JSON({"transform": "learned", "centred": true, "calibration.epochs": 3,
                            "calibration.learning_rate": 0.015, "calibration.relative": true})},
    {.name = "clha"}, /* GPTQ already pools the Hessians of layers that share an expert */
    {.name = "clha-mp", .extra_shared_expert_bits = 1},
};
// clang-format on

const size_t qd_method_count = QD_COUNT(qd_methods);

/* GPTQ has next to nothing to win back from 8-bit integers. Their inputs still need scaling. */
static const char *automatic(qd_coarseness asked, qd_effort effort) {
    if (asked.bits < 8 || asked.floats || asked.input_bits == 4)
        return "frontier";
    if (asked.input_bits)
        return "smoothquant";
    return effort == QD_BEST && asked.bits == 8 ? "frontier" : "rtn";
}

const qd_method *qd_method_for(const char *name, qd_coarseness asked, qd_effort effort) {
    if (strcmp(name, "auto") == 0)
        name = automatic(asked, effort);
    for (const qd_method *method = qd_methods; method < qd_methods + qd_method_count; method++)
        if (strcmp(method->name, name) == 0)
            return method;
    assert(!"the name is a method's");
    abort();
}
