/* oneDNN makes code for each shape, which every thread keeps. Its own threads stay out of it, since
 * their number could change the order of a sum. Versions 2 and 3 describe a product differently. */
#include "kernels/cpu/onednn.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <omp.h>
#include <stdio.h>

#include "kernels/math/random.h"

static void check(dnnl_status_t status) {
    if (status == dnnl_success)
        return;
    char message[128];
    snprintf(message, sizeof message, "oneDNN failed with %s", dnnl_status2str(status));
    qd_cpu_fault(status == dnnl_out_of_memory, message);
}

enum { LEFT, RIGHT, RESULT, SIDES };

typedef struct {
    qd_block_shape shape;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[SIDES];
} plan;

enum { SETS = 256, WAYS = 4 };

static _Thread_local struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    plan (*plans)[WAYS]; /* in each set, the newest first */
} own;

typedef struct {
    dnnl_dims_t sizes;
    dnnl_data_type_t type;
    dnnl_format_tag_t layout;
} matrix;

static void describe(matrix sides[SIDES], qd_block_shape s) {
    static const struct {
        dnnl_data_type_t types[SIDES];
        dnnl_format_tag_t panels[4];
    } kinds[] = {
        [QD_F32] = {{dnnl_f32, dnnl_f32, dnnl_f32},
                    {dnnl_BA16a16b, dnnl_BA16a32b, dnnl_BA16a48b, dnnl_BA16a64b}},
        [QD_BF16] = {{dnnl_bf16, dnnl_bf16, dnnl_f32},
                     {dnnl_BA16a16b2a, dnnl_BA16a32b2a, dnnl_BA16a48b2a, dnnl_BA16a64b2a}},
        [QD_U8] = {{dnnl_u8, dnnl_s8, dnnl_s32},
                   {dnnl_BA16a16b4a, dnnl_BA16a32b4a, dnnl_BA16a48b4a, dnnl_BA16a64b4a}},
    };
    const dnnl_data_type_t *types = kinds[s.type].types;
    int64_t depth = (int64_t)s.words * 4 / qd_type_size(s.type);
    sides[LEFT] = (matrix){{s.rows, depth}, types[LEFT], dnnl_ab};
    sides[RIGHT] = (matrix){
        {depth, s.cols}, types[RIGHT], kinds[s.type].panels[qd_panel_width(s.cols) / 16 - 1]};
    sides[RESULT] = (matrix){{s.rows, s.cols}, types[RESULT], dnnl_ab};
}

static dnnl_primitive_desc_t product_of(const matrix sides[SIDES], bool accumulate) {
    dnnl_primitive_attr_t attributes;
    dnnl_post_ops_t after;
    dnnl_primitive_desc_t product;
    check(dnnl_primitive_attr_create(&attributes));
    check(dnnl_primitive_attr_set_fpmath_mode(attributes, dnnl_fpmath_mode_strict));
    check(dnnl_post_ops_create(&after));
#if DNNL_VERSION_MAJOR >= 3
    check(accumulate ? dnnl_post_ops_append_sum(after, 1, 0, dnnl_data_type_undef) : dnnl_success);
    check(dnnl_primitive_attr_set_post_ops(attributes, after));
    dnnl_memory_desc_t m[SIDES];
    for (int i = 0; i < SIDES; i++)
        check(dnnl_memory_desc_create_with_tag(&m[i], 2, sides[i].sizes, sides[i].type,
                                               sides[i].layout));
    check(dnnl_matmul_primitive_desc_create(&product, own.engine, m[LEFT], m[RIGHT], NULL,
                                            m[RESULT], attributes));
    for (int i = 0; i < SIDES; i++)
        dnnl_memory_desc_destroy(m[i]);
#else
    check(accumulate ? dnnl_post_ops_append_sum(after, 1) : dnnl_success);
    check(dnnl_primitive_attr_set_post_ops(attributes, after));
    dnnl_memory_desc_t m[SIDES];
    dnnl_matmul_desc_t operation;
    for (int i = 0; i < SIDES; i++)
        check(
            dnnl_memory_desc_init_by_tag(&m[i], 2, sides[i].sizes, sides[i].type, sides[i].layout));
    check(dnnl_matmul_desc_init(&operation, &m[LEFT], &m[RIGHT], NULL, &m[RESULT]));
    check(dnnl_primitive_desc_create(&product, &operation, attributes, own.engine, NULL));
#endif
    dnnl_post_ops_destroy(after);
    dnnl_primitive_attr_destroy(attributes);
    return product;
}

static plan plan_new(qd_block_shape shape) {
    static const dnnl_query_t queries[] = {dnnl_query_src_md, dnnl_query_weights_md,
                                           dnnl_query_dst_md};
    plan p = {shape, NULL, {{DNNL_ARG_SRC}, {DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST}}};
    matrix sides[SIDES];
    describe(sides, shape);
    dnnl_primitive_desc_t product = product_of(sides, shape.accumulate);
    check(dnnl_primitive_create(&p.primitive, product));
    for (int i = 0; i < SIDES; i++)
        check(dnnl_memory_create(&p.arguments[i].memory,
                                 dnnl_primitive_desc_query_md(product, queries[i], 0), own.engine,
                                 DNNL_MEMORY_NONE));
    dnnl_primitive_desc_destroy(product);
    return p;
}

static void plan_free(plan *p) {
    dnnl_primitive_destroy(p->primitive);
    for (int i = 0; i < SIDES; i++)
        dnnl_memory_destroy(p->arguments[i].memory);
}

static const plan *plan_for(qd_block_shape s) {
    if (!own.plans) {
        check(dnnl_engine_create(&own.engine, dnnl_cpu, 0));
        check(dnnl_stream_create(&own.stream, own.engine, dnnl_stream_default_flags));
        own.plans = memset(qd_cpu_alloc(SETS * sizeof *own.plans), 0, SETS * sizeof *own.plans);
    }
    plan *set =
        own.plans[qd_key((uint64_t)s.rows << 32 | (uint64_t)s.cols, (uint64_t)s.words) % SETS];
    for (int i = 0; i < WAYS; i++)
        if (memcmp(&set[i].shape, &s, sizeof s) == 0)
            return &set[i];
    plan_free(&set[WAYS - 1]);
    memmove(set + 1, set, (WAYS - 1) * sizeof *set);
    *set = plan_new(s);
    return set;
}

void qd_onednn_multiply(void *c, const void *left, const void *right, qd_block_shape shape) {
    void *data[SIDES] = {(void *)left, (void *)right, c};
    int threads = omp_get_max_threads();
    omp_set_num_threads(1);
    const plan *p = plan_for(shape);
    for (int i = 0; i < SIDES; i++)
        check(dnnl_memory_set_data_handle(p->arguments[i].memory, data[i]));
    check(dnnl_primitive_execute(p->primitive, own.stream, SIDES, p->arguments));
    omp_set_num_threads(threads);
}
