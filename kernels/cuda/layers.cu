/* A block's light layers: RMS norm, rotary positions, gated activations and routing. */
#include "kernels/cuda/team.cuh"

namespace gpu {
namespace {

QD_DEVICE float inverse_rms(float squares, int64_t width, float epsilon) {
    return 1 / sqrtf(squares / (float)width + epsilon);
}

} // namespace

void norm(qd_mat out, qd_mat in, const float *gain, int64_t width, float epsilon) {
    int64_t runs = in.cols / width;
    auto run = [=] __device__(Team team, int64_t task, bool live) {
        int64_t row = task / runs, first = task % runs * width;
        int end = live ? (int)width : 0;
        float squares = 0;
        team.each_quad(0, end, [&](int col, int left) {
            Quad x = load(in, row, first + col, left);
            squares += dot(x, x);
        });
        float inverse = inverse_rms(team.sum(squares), width, epsilon);
        team.each_quad(0, end, [&](int col, int left) {
            store(out, row, first + col, left,
                  load(in, row, first + col, left) * inverse * load(gain + col, left));
        });
    };
    each_team(in.rows * runs, team_size(width, THREADS), run);
}

void norm_backward(qd_mat d_in, qd_mat d_out, qd_mat in, const float *gain, int64_t width,
                   float epsilon, bool accumulate) {
    int64_t runs = in.cols / width;
    auto run = [=] __device__(Team team, int64_t task, bool live) {
        int64_t row = task / runs, first = task % runs * width;
        int end = live ? (int)width : 0;
        auto gained = [&](int col, int left) {
            return load(d_out, row, first + col, left) * load(gain + col, left);
        };
        float squares = 0, along = 0;
        team.each_quad(0, end, [&](int col, int left) {
            Quad x = load(in, row, first + col, left);
            squares += dot(x, x);
            along += dot(gained(col, left), x);
        });
        float inverse = inverse_rms(team.sum(squares), width, epsilon);
        along = team.sum(along) * inverse * inverse / (float)width;
        team.each_quad(0, end, [&](int col, int left) {
            Quad dx = (gained(col, left) + load(in, row, first + col, left) * -along) * inverse;
            store(d_in, row, first + col, left,
                  accumulate ? dx + load(d_in, row, first + col, left) : dx);
        });
    };
    each_team(in.rows * runs, team_size(width, THREADS), run);
}

void rope(qd_mat m, int32_t head_dim, qd_mat table, const int32_t *positions, int flags) {
    int half = (int)table.cols / 2, quads = (int)qd_ceil_div(half, QUAD);
    int start = flags & QD_TURN_LAST ? head_dim - 2 * half : 0;
    each_cell(m.rows, m.cols / head_dim * quads, [=] __device__(int64_t row, int64_t cell) {
        int head = (int)cell / quads, i = (int)cell % quads * QUAD, left = half - i;
        uint16_t *part = row_of<uint16_t>(m, row) + head * head_dim + start;
        const float *angles = row_of<float>(table, positions[row]) + i;
        Quad cosines = load(angles, left);
        Quad sines = load(angles + half, left) * (flags & QD_TURN_BACK ? -1.0F : 1.0F);
        if (flags & QD_TURN_ADJACENT) {
            for_quad([&](int e) {
                if (e >= left)
                    return;
                Quad pair = load(part + 2 * (i + e), 2);
                qd_rotate(&pair.v[0], &pair.v[1], cosines.v[e], sines.v[e]);
                store(part + 2 * (i + e), 2, pair);
            });
            return;
        }
        Quad first = load(part + i, left), second = load(part + i + half, left);
        for_quad([&](int e) { qd_rotate(&first.v[e], &second.v[e], cosines.v[e], sines.v[e]); });
        store(part + i, left, first);
        store(part + i + half, left, second);
    });
}

void soft_cap(qd_mat logits, float limit) {
    each_quad(logits.rows, logits.cols, [=] __device__(int64_t row, int64_t col, int left) {
        float *at = row_of<float>(logits, row) + col;
        Quad x = load(at, left);
        store(at, left, make_quad([&](int e) { return qd_soft_cap(x.v[e], limit); }));
    });
}

void glu(qd_mat out, qd_mat gate_up, qd_activation activation) {
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        const uint16_t *at = row_of<uint16_t>(gate_up, row) + col;
        Quad gate = load(at, left), up = load(at + out.cols, left);
        store(row_of<uint16_t>(out, row) + col, left,
              make_quad([&](int e) { return qd_glu(activation, gate.v[e], up.v[e]); }));
    });
}

void glu_backward(qd_mat d_gate_up, qd_mat d_out, qd_mat gate_up, qd_activation activation) {
    each_quad(d_out.rows, d_out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        const uint16_t *at = row_of<uint16_t>(gate_up, row) + col;
        Quad gate = load(at, left), up = load(at + d_out.cols, left);
        Quad dy = load(row_of<uint16_t>(d_out, row) + col, left), d_gate, d_up;
        for_quad([&](int e) {
            qd_glu_backward(activation, gate.v[e], up.v[e], dy.v[e], &d_gate.v[e], &d_up.v[e]);
        });
        uint16_t *d_at = row_of<uint16_t>(d_gate_up, row) + col;
        store(d_at, left, d_gate);
        store(d_at + d_out.cols, left, d_up);
    });
}

void route(int32_t *experts, float *shares, qd_mat logits, const float *bias, qd_router router) {
    each_cell(logits.rows, 1, [=] __device__(int64_t row, int64_t) {
        qd_route_row(experts + row * router.top_k, shares + row * router.top_k,
                     row_of<float>(logits, row), bias, (int32_t)logits.cols, router);
    });
}

} // namespace gpu
