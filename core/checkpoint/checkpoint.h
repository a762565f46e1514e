/* A Hugging Face folder of safetensors. */
#pragma once

#include "core/base/thread.h"
#include "core/checkpoint/safetensors.h"
#include "core/model/weights.h"

/* Fetches some layers' tensors into the page cache, on a thread. Start it zeroed, and wait for its
 * thread before the tensors are closed. */
typedef struct {
    qd_thread thread;
    const qd_tensors *tensors;
    const qd_arch *arch;
    int32_t first_layer, count;
} qd_prefetcher;

/* qd_weights' `read_ahead`, on any set of mapped tensors. */
void qd_prefetch_layers(qd_prefetcher *prefetcher, const qd_tensors *tensors, const qd_arch *arch,
                        int32_t first_layer, int32_t count);

typedef struct {
    qd_weights weights;
    json_t *config;
    qd_tensors tensors;
    qd_type type; /* of most of its weights */
    qd_prefetcher prefetcher;

    /* The rest is qd_origin_open's, which also cleans `config` and keeps only the model's own
     * `tensors`. */
    json_t *warnings; /* sentences */
    bool undecided;   /* its family is in doubt */
    struct qd_adapter *adapter;
    json_t *quantization;      /* the quantization_config of a source that is decoded, or NULL */
    struct qd_coding *codings; /* a list */
    qd_tensors stored;         /* as the files have them */
    qd_tensors unused;         /* those of them that the forward pass never touches */
    json_t *side_files;        /* the paths of more such tensors */
    json_t *carried;           /* the names of both kinds */
    int64_t carried_bytes;
} qd_checkpoint;

/* A folder's config.json. */
json_t *qd_config_load(const char *folder, qd_error *err);
/* Adds those of generation_config.json, where alone many chat models name the end of a turn. */
bool qd_arch_read_end_tokens(qd_arch *arch, const char *folder, qd_error *err);
/* Both, with the architecture. */
json_t *qd_config_open(qd_arch *arch, const char *folder, qd_error *err);

/* An empty one. Close it through `weights`. */
qd_checkpoint *qd_checkpoint_new(void);
/* A folder just as it is stored, which suits an artifact. origin.h opens a user's model. */
qd_checkpoint *qd_checkpoint_open(const char *folder, qd_error *err);

/* A head of its own is used whatever the config says, as in transformers. */
bool qd_checkpoint_is_tied(const qd_checkpoint *checkpoint);
/* Reads every weight, to check that it is finite. */
bool qd_checkpoint_check(const qd_checkpoint *checkpoint, qd_error *err);
int64_t qd_checkpoint_parameters(const qd_checkpoint *checkpoint);

bool qd_tensors_check_finite(const qd_tensors *tensors, qd_error *err);
int64_t qd_tensors_values(const qd_tensors *tensors);
/* The float type that most of the values have. */
qd_type qd_tensors_type(const qd_tensors *tensors);

/* Safetensors' name of a type, and the type of a tensor; false unless it is a float type. */
const char *qd_type_name(qd_type type);
bool qd_tensor_type(const qd_tensor *tensor, qd_type *type);

/* As configs spell a float type: "bfloat16". */
const char *qd_type_torch_name(qd_type type);

/* A tensor of at least `size` bytes, or else a fault. */
const qd_tensor *qd_tensors_need(const qd_tensors *tensors, const qd_device *device,
                                 const char *name, size_t size);

/* qd_weights' `read`, on any set of tensors. It also takes i32 and u8. */
void qd_tensors_read(const qd_tensors *tensors, qd_device *device, qd_mat into, const char *name,
                     qd_rows rows);
/* The same for a tensor that is not merged, and has all these rows. */
void qd_tensor_read(const qd_tensor *tensor, qd_device *device, qd_mat into, qd_rows rows,
                    bool mapped);
