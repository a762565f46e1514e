#include "core/quant/stages.h"

#include "core/base/memory.h"

static bool use_runs(const qd_stages *s, qd_problem problem, const qd_hessians *hessians,
                     const qd_hessians *held_back) {
    int32_t most = qd_solved_together(problem.target->linear->shape);
    int32_t end = problem.first + problem.count;
    qd_turns turns = {0};
    bool ok = true;
    for (qd_problem run = problem; ok && run.first < end; run.first += most) {
        run.count = QD_MIN(most, end - run.first);
        QD_AUTOFREE qd_hessians *seen = qd_hessians_run(hessians, problem, run);
        QD_AUTOFREE qd_hessians *unseen =
            held_back ? qd_hessians_run(held_back, problem, run) : NULL;
        QD_TURN (s->gathering.stream->device, &turns, run.count)
            ok = s->use(s->context, run, seen, unseen);
    }
    return ok;
}

/* Gathers for several problems in one pass over the samples. */
static bool run_stage(const qd_stages *s, const qd_problem *problems, int32_t count, bool last) {
    qd_stream stream = *s->gathering.stream;
    qd_gathering gathering = s->gathering;
    gathering.stream = &stream;
    gathering.moves_input &= last;
    gathering.moves_teacher &= last;
    const qd_sequences *all = stream.samples;
    int32_t held = s->holds_back ? (int32_t)qd_ceil_div(all->count, 8) : 0;
    qd_sequences parts[] = {{all->tokens, all->starts, all->count - held},
                            {all->tokens, all->starts + all->count - held, held}};
    qd_arena arena = {stream.device};
    QD_AUTOFREE qd_hessians **hessians = QD_NEW(qd_hessians *, 2 * count);
    for (int64_t part = 0; part < (held ? 2 : 1); part++) {
        for (int32_t i = 0; i < count; i++)
            hessians[part * count + i] = qd_hessians_new(&arena, problems[i], gathering.teacher);
        stream.samples = &parts[part];
        qd_hessians_gather(hessians + part * count, problems, count, gathering);
    }
    bool ok = true;
    for (int32_t i = 0; i < count; i++) {
        ok = ok && use_runs(s, problems[i], hessians[i], hessians[count + i]);
        free(hessians[i]);
        free(hessians[count + i]);
    }
    qd_arena_free(&arena);
    return ok;
}

bool qd_stages_run(const qd_stages *s, const qd_target *targets, int32_t count) {
    QD_AUTOFREE qd_problem *problems = QD_NEW(qd_problem, count);
    int64_t budget = s->gathering.stream->statistics_bytes, room = budget;
    int32_t waiting = 0;
    for (const qd_target *target = targets; target < targets + count; target++) {
        const qd_tensor_spec *spec = target->linear->spec;
        int32_t experts = spec->shape.experts, run = qd_solved_together(spec->shape);
        int64_t bytes = qd_hessians_bytes(spec, s->gathering.teacher) * (s->holds_back ? 2 : 1);
        for (int32_t first = 0; first < experts;) {
            if (waiting && room < run * bytes) {
                if (!run_stage(s, problems, waiting, false))
                    return false;
                waiting = 0;
                room = budget;
            }
            int32_t taken = (int32_t)QD_MIN(experts - first, QD_MAX(room / bytes / run, 1) * run);
            problems[waiting++] =
                (qd_problem){.target = target, .first = first, .count = taken, .uses = spec->uses};
            room -= taken * bytes;
            first += taken;
        }
    }
    return run_stage(s, problems, waiting, true);
}
