/* The clip search. A team takes one group through all its trials, so the group stays in cache. */
#include "kernels/cuda/transform.cuh"
#include "kernels/math/search.h"

namespace gpu {

void search(qd_quantized out, qd_mat weight, qd_grid grid, qd_mat importance) {
    int size = (int)qd_grid_group(grid, weight.cols), groups = (int)weight.cols / size;
    auto run = [=] __device__(Team team, int64_t task, bool live) {
        int64_t row = task / groups, matrix = row * importance.rows / weight.rows;
        int group = (int)(task % groups), first = group * size, end = live ? first + size : first;
        ScaledRow values = {weight, nullptr, row};
        qd_search s = qd_search_start(grid, range_of(team, values, first, end));
        while (qd_search_next(&s)) {
            float error = 0;
            team.each_quad(first, end, [&](int col, int left) {
                Quad x = values.get(col, left);
                Quad gaps = make_quad([&](int e) {
                    float rounded =
                        qd_qparams_value(s.trial, qd_qparams_code(s.trial, grid, x.v[e]));
                    return e < left ? x.v[e] - rounded : 0.0F;
                });
                error += dot(gaps, importance.data
                                       ? gaps * load(row_of<float>(importance, matrix) + col, left)
                                       : gaps);
            });
            qd_search_report(&s, team.sum(error));
        }
        if (live && team.rank == 0) {
            row_of<float>(out.scales, row)[group] = s.best.scale;
            if (out.zeros.data)
                row_of<float>(out.zeros, row)[group] = s.best.zero;
        }
    };
    /* Every member fits every trial's scale, so short groups give each one more to measure. */
    each_team(weight.rows * groups, team_size(size > 1024 ? size : size / 4, THREADS), run);
}

} // namespace gpu
