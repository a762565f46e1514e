/* The loss and the optimizer. What one kernel decides for the next stays on the device. */
#include "kernels/cuda/team.cuh"

namespace gpu {
namespace {

QD_DEVICE Quad difference(const qd_mat &out, const qd_mat &target, int64_t row, int64_t col,
                          int left) {
    return load(out, row, col, left) + load(target, row, col, left) * -1.0F;
}

} // namespace

void loss(float *total, qd_mat d_out, qd_mat out, qd_mat target, const float *weights) {
    float *errors = workspace<float>(0, out.rows);
    auto sum_row = [=] __device__(Team team, int64_t row, bool live) {
        float squares = 0;
        team.each_quad(0, live ? (int)out.cols : 0, [&](int col, int left) {
            Quad error = difference(out, target, row, col, left);
            squares += dot(error, error);
        });
        squares = team.sum(squares);
        if (live && team.rank == 0)
            errors[row] = (weights ? weights[row] : 1) * squares;
    };
    each_team(out.rows, team_size(out.cols, THREADS), sum_row);
    each_team(1, THREADS, [=] __device__(Team team, int64_t, bool) {
        double sum = 0;
        for (int64_t row = team.rank; row < out.rows; row += team.size)
            sum += errors[row];
        sum = team.sum(sum);
        if (team.rank == 0)
            *total = (float)sum;
    });
    if (!d_out.data)
        return;
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        float factor = *total == 0 ? 0 : 2 * (weights ? weights[row] : 1) / *total;
        store(d_out, row, col, left, difference(out, target, row, col, left) * factor);
    });
}

void adamw(float *values, float *means, float *squares, const float *grads, const float *rates,
           int64_t count, qd_adamw settings) {
    int *skip = workspace<int>(0, 1);
    zero(qd_mat_of(skip, QD_I32, 1, 1));
    each_cell(1, count, [=] __device__(int64_t, int64_t i) {
        if (!isfinite(grads[i]))
            atomicMax(skip, 1);
    });
    float first, second;
    qd_adamw_corrections(settings, &first, &second);
    each_cell(1, count, [=] __device__(int64_t, int64_t i) {
        if (!*skip)
            values[i] = qd_adamw_update(settings, first, second, values[i], grads[i], rates[i],
                                        &means[i], &squares[i]);
    });
}

} // namespace gpu
