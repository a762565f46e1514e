/* A checkpoint, as an upload is checked. The parts are the files below, then the header and the
 * data of one more shard, or of an adapter if that has a config. Its length is written here, so
 * that a mutated header can change size. */
#include <math.h>

#include "core/checkpoint/origin.h"
#include "tests/fuzz/support.h"

static void write_files(qd_view input) {
    const char *const names[] = {"config.json", "generation_config.json",
                                 "model.safetensors.index.json", "model.safetensors"};
    for (size_t i = 0; i < QD_COUNT(names); i++)
        scratch_file(names[i], next_part(&input));
    qd_view adapter = next_part(&input), header = next_part(&input);
    scratch_file("adapter_config.json", adapter);
    qd_text shard = {0};
    qd_text_add(&shard, (qd_view){(const char *)&(uint64_t){header.size}, sizeof(uint64_t)});
    qd_text_add(&shard, header);
    qd_text_add(&shard, input);
    scratch_file("shard", qd_text_view(&shard));
    scratch_file("adapter_model.safetensors", adapter.size ? qd_text_view(&shard) : adapter);
    free(shard.bytes);
}

static void check_tensors(const qd_tensors *tensors) {
    for (const qd_tensor *t = tensors->items; t && t < tensors->items + tensors->count; t++) {
        double size = (double)qd_dtype_size(t->dtype);
        for (int i = 0; i < t->rank; i++)
            size *= (double)t->shape[i];
        assert(size == (double)t->size && qd_tensors_find(tensors, t->name) == t);
        bool inside = false;
        for (size_t i = 0; i < json_array_size(tensors->headers); i++) {
            size_t offset = (uintptr_t)t->bytes - (uintptr_t)tensors->files[i].bytes;
            inside |=
                offset <= tensors->files[i].size && t->size <= tensors->files[i].size - offset;
        }
        assert(inside);
    }
}

static void check_arch(const qd_arch *arch) {
    assert(arch->layers > 0 && arch->heads % arch->kv_heads == 0 && isfinite(arch->ropes->gain));
    assert(arch->mask_token < arch->vocabulary && arch->end_tokens[0] < arch->vocabulary);
    for (int32_t j = 0; j < arch->ropes->width / 2; j++)
        assert(arch->ropes->frequencies[j] >= 0 && arch->ropes->frequencies[j] <= 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    write_files((qd_view){(const char *)bytes, size});
    qd_error err = {0};
    qd_tensors tensors = {0}; /* alone too, so that a broken config does not hide them */
    if (accepted(qd_tensors_add_folder(&tensors, scratch_folder(), &err), &err))
        check_tensors(&tensors);
    qd_tensors_close(&tensors);

    qd_checkpoint *checkpoint = qd_origin_open((qd_origin){scratch_folder()}, &err);
    if (!accepted(checkpoint, &err))
        return 0;
    check_arch(&checkpoint->weights.arch);
    if (accepted(qd_checkpoint_check(checkpoint, &err), &err))
        assert(qd_checkpoint_parameters(checkpoint) > 0);
    checkpoint->weights.close(&checkpoint->weights);
    return 0;
}
