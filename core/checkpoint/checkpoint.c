#include "core/checkpoint/checkpoint.h"

#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"
#include "core/checkpoint/adapter.h"
#include "core/checkpoint/coding.h"
#include "core/checkpoint/merge.h"

const char *qd_type_name(qd_type type) {
    static const char *const names[] = {
        [QD_F32] = "F32", [QD_BF16] = "BF16", [QD_F16] = "F16", [QD_I32] = "I32", [QD_U8] = "U8"};
    return names[type];
}

const char *qd_type_torch_name(qd_type type) {
    return type == QD_BF16 ? "bfloat16" : type == QD_F16 ? "float16" : "float32";
}

bool qd_tensor_type(const qd_tensor *tensor, qd_type *type) {
    for (*type = QD_F32; *type < QD_U8; ++*type)
        if (strcmp(tensor->dtype, qd_type_name(*type)) == 0)
            break;
    return *type <= QD_F16;
}

const qd_tensor *qd_tensors_need(const qd_tensors *tensors, const qd_device *device,
                                 const char *name, size_t size) {
    const qd_tensor *tensor = qd_tensors_find(tensors, name);
    if (tensor && tensor->size >= size)
        return tensor;
    device->fault(false, qd_format("the tensor %s is missing or too small", name));
    abort();
}

void qd_tensor_read(const qd_tensor *tensor, qd_device *device, qd_mat into, qd_rows rows,
                    bool mapped) {
    qd_type type;
    qd_tensor_type(tensor, &type);
    if (device->count) {
        device->ops->upload(into, NULL, type);
        return;
    }
    size_t row_size = (size_t)(into.cols * qd_type_size(type)), size = row_size * (size_t)into.rows;
    if (tensor->coding) {
        QD_AUTOFREE char *decoded = QD_NEW(char, size);
        qd_coding_decode(decoded, type, tensor->coding, rows, into.rows, into.cols);
        device->ops->upload(into, decoded, type);
        return;
    }
    const char *bytes = (const char *)tensor->bytes + (size_t)rows.first * row_size;
    QD_AUTOFREE char *picked = rows.list ? QD_NEW(char, size) : NULL;
    for (int64_t i = 0; picked && i < into.rows; i++)
        memcpy(picked + (size_t)i * row_size, bytes + (size_t)rows.list[i] * row_size, row_size);
    device->ops->upload(into, picked ? picked : bytes, type);
    if (!picked && mapped)
        qd_mapping_evict(bytes, size);
}

void qd_tensors_read(const qd_tensors *tensors, qd_device *device, qd_mat into, const char *name,
                     qd_rows rows) {
    qd_type type;
    qd_tensor_type(qd_tensors_need(tensors, device, name, 0), &type);
    int64_t end = rows.list ? 0 : rows.first + into.rows;
    for (int64_t i = 0; rows.list && i < into.rows; i++)
        end = QD_MAX(end, rows.list[i] + 1);
    const qd_tensor *tensor =
        qd_tensors_need(tensors, device, name, (size_t)(end * into.cols * qd_type_size(type)));
    if (tensor->merge)
        qd_merge_read(tensor, device, into, rows);
    else
        qd_tensor_read(tensor, device, into, rows, !tensors->in_memory);
}

static void *prefetch(void *context) {
    const qd_prefetcher *p = context;
    for (const qd_tensor *t = p->tensors->items; t && t < p->tensors->items + p->tensors->count;
         t++) {
        int32_t layer = t->size ? qd_tensor_layer(p->arch, t->name) : -1;
        const qd_tensor *stored = t->merge ? &t->merge->start : t;
        stored = stored->coding ? &stored->coding->codes : stored;
        if (layer >= p->first_layer && layer < p->first_layer + p->count)
            qd_mapping_prefetch(stored->bytes, stored->size);
    }
    return NULL;
}

void qd_prefetch_layers(qd_prefetcher *prefetcher, const qd_tensors *tensors, const qd_arch *arch,
                        int32_t first_layer, int32_t count) {
    /* Calibration loads a block several times, and must not wait here for the next. */
    if (prefetcher->thread.started && prefetcher->first_layer == first_layer)
        return;
    qd_thread_wait(&prefetcher->thread);
    *prefetcher = (qd_prefetcher){.tensors = tensors, arch, first_layer, count};
    qd_thread_start(&prefetcher->thread, prefetch, prefetcher);
}

static bool has(const qd_weights *self, const char *name) {
    return qd_tensors_find(&((const qd_checkpoint *)self)->tensors, name);
}

static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    qd_tensors_read(&((const qd_checkpoint *)self)->tensors, device, into, name, rows);
}

static void read_ahead(const qd_weights *self, int32_t first_layer, int32_t count) {
    qd_checkpoint *checkpoint = (qd_checkpoint *)self;
    qd_prefetch_layers(&checkpoint->prefetcher, &checkpoint->tensors, &self->arch, first_layer,
                       count);
}

static void close_checkpoint(qd_weights *self) {
    qd_checkpoint *checkpoint = (qd_checkpoint *)self;
    qd_thread_wait(&checkpoint->prefetcher.thread);
    qd_tensors_close(&checkpoint->tensors);
    qd_tensors_close(&checkpoint->stored);
    qd_tensors_close(&checkpoint->unused);
    qd_adapter_free(checkpoint->adapter);
    for (qd_coding *coding = checkpoint->codings, *next; coding; coding = next) {
        next = coding->next;
        free(coding);
    }
    qd_arch_free(&self->arch);
    json_decref(checkpoint->quantization);
    json_decref(checkpoint->config);
    json_decref(checkpoint->warnings);
    json_decref(checkpoint->carried);
    json_decref(checkpoint->side_files);
    free(checkpoint);
}

qd_type qd_tensors_type(const qd_tensors *tensors) {
    size_t counts[QD_F16 + 1] = {0};
    qd_type commonest = QD_F32, type;
    for (size_t i = 0; i < tensors->count; i++)
        if (qd_tensor_type(&tensors->items[i], &type)) {
            counts[type] += tensors->items[i].size / (size_t)qd_type_size(type);
            commonest = counts[type] > counts[commonest] ? type : commonest;
        }
    return commonest;
}

bool qd_checkpoint_is_tied(const qd_checkpoint *checkpoint) {
    const qd_arch *arch = &checkpoint->weights.arch;
    const qd_tensor *head = qd_tensors_find(&checkpoint->tensors, qd_spec_name(arch->head).text);
    const qd_tensor *embedding =
        qd_tensors_find(&checkpoint->tensors, qd_spec_name(arch->embedding).text);
    return arch->tied && (!head || (embedding && qd_tensors_equal(head, embedding)));
}

bool qd_arch_read_end_tokens(qd_arch *arch, const char *folder, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/generation_config.json", folder);
    json_auto_t *config =
        qd_path_exists(path) ? qd_json_load_within(path, 0, QD_JSON_SETTINGS, err) : json_object();
    return config && qd_arch_add_end_tokens(arch, config, err);
}

json_t *qd_config_load(const char *folder, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/config.json", folder);
    if (qd_path_exists(path))
        return qd_json_load_within(path, 0, QD_JSON_SETTINGS, err);
    qd_error_set(err, QD_INVALID,
                 "There is no config.json. Upload the whole folder of a Hugging Face model.");
    return NULL;
}

json_t *qd_config_open(qd_arch *arch, const char *folder, qd_error *err) {
    json_auto_t *config = qd_config_load(folder, err);
    return config && qd_arch_parse(arch, config, err) && qd_arch_read_end_tokens(arch, folder, err)
               ? json_incref(config)
               : NULL;
}

qd_checkpoint *qd_checkpoint_new(void) {
    qd_checkpoint *checkpoint = QD_NEW(qd_checkpoint, 1);
    checkpoint->weights = (qd_weights){
        .has = has, .read = read_rows, .close = close_checkpoint, .read_ahead = read_ahead};
    checkpoint->warnings = json_array();
    checkpoint->carried = json_array();
    checkpoint->side_files = json_array();
    return checkpoint;
}

qd_checkpoint *qd_checkpoint_open(const char *folder, qd_error *err) {
    qd_checkpoint *checkpoint = qd_checkpoint_new();
    checkpoint->config = qd_config_open(&checkpoint->weights.arch, folder, err);
    if (!checkpoint->config || !qd_tensors_add_folder(&checkpoint->tensors, folder, err)) {
        close_checkpoint(&checkpoint->weights);
        return NULL;
    }
    checkpoint->type = qd_tensors_type(&checkpoint->tensors);
    checkpoint->weights.arch.tied = qd_checkpoint_is_tied(checkpoint);
    return checkpoint;
}

/* A float is not finite when all its exponent bits are set. Adding one to the exponent then
 * carries into the sign's place. Two 16-bit values share each 32-bit word. */
static bool is_finite(const qd_tensor *tensor, qd_type type) {
    enum { PIECE = 8 << 20 };
    uint32_t exponents = type == QD_F32 ? 0x7F800000 : type == QD_BF16 ? 0x7F807F80 : 0x7C007C00;
    uint32_t ones = exponents & ~(exponents << 1), carries = 0;
    for (size_t at = 0; at < tensor->size; at += PIECE) {
        const char *bytes = (const char *)tensor->bytes + at;
        size_t size = QD_MIN(tensor->size - at, (size_t)PIECE);
        for (size_t i = 0; i < size / 4; i++) {
            uint32_t word;
            memcpy(&word, bytes + 4 * i, 4);
            carries |= (word & exponents) + ones;
        }
        uint32_t last = 0;
        memcpy(&last, bytes + size / 4 * 4, size % 4);
        carries |= (last & exponents) + ones;
        qd_mapping_evict(bytes, size);
    }
    return !(carries & (type == QD_F32 ? 0x80000000 : 0x80008000));
}

bool qd_tensors_check_finite(const qd_tensors *tensors, qd_error *err) {
    for (const qd_tensor *t = tensors->items; t && t < tensors->items + tensors->count; t++) {
        const qd_tensor *stored = t->merge ? &t->merge->start : t;
        qd_type type;
        if (stored->coding ? !qd_coding_is_finite(stored->coding)
                           : qd_tensor_type(stored, &type) && !is_finite(stored, type))
            return qd_fail(
                err, QD_INVALID,
                "%s holds non-finite values (NaN or infinity). Download or export it again.",
                t->name);
    }
    return true;
}

bool qd_checkpoint_check(const qd_checkpoint *checkpoint, qd_error *err) {
    return qd_tensors_check_finite(&checkpoint->tensors, err) &&
           (!checkpoint->adapter || qd_tensors_check_finite(&checkpoint->adapter->tensors, err));
}

int64_t qd_tensors_values(const qd_tensors *tensors) {
    int64_t count = 0;
    for (const qd_tensor *t = tensors->items; t && t < tensors->items + tensors->count; t++)
        count += (int64_t)(t->size / qd_dtype_size(t->dtype));
    return count;
}

int64_t qd_checkpoint_parameters(const qd_checkpoint *checkpoint) {
    return qd_tensors_values(&checkpoint->tensors);
}
