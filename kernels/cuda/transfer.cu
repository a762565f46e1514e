/* Moving matrices between host and device. They travel dense, in the host's type, a piece at a
 * time, and are converted and strided on the device. */
#include "kernels/cuda/quad.cuh"

namespace gpu {
namespace {

constexpr int64_t SEGMENT_BYTES = 8 << 20;
constexpr int SEGMENTS = 8;

/* One thread reads a mapped file, with its page faults, at a fraction of the bus's speed. */
void copy_in_parallel(char *to, const char *from, int64_t bytes) {
    constexpr int64_t PART_BYTES = 256 << 10;
#pragma omp parallel for num_threads(8) schedule(static) if (bytes > 4 * PART_BYTES)
    for (int64_t at = 0; at < bytes; at += PART_BYTES)
        memcpy(to + at, from + at, (size_t)QD_MIN(PART_BYTES, bytes - at));
}

/* Pinned memory that transfers pass through. An upload returns without waiting for the device,
 * unless it comes round to a segment that the device has yet to read. A download's piece is copied
 * out while the next one crosses the bus. */
class Ring {
  public:
    Ring() {
        check(cudaHostAlloc((void **)&memory, SEGMENTS * SEGMENT_BYTES, cudaHostAllocDefault),
              WHAT);
        for (cudaEvent_t &event : drained)
            check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), WHAT);
        check(cudaEventCreateWithFlags(&arrived, cudaEventDisableTiming), WHAT);
    }

    void send(void *device, const char *host, int64_t bytes) {
        char *pinned = take(bytes);
        copy_in_parallel(pinned, host, bytes);
        check(cudaMemcpyAsync(device, pinned, (size_t)bytes, cudaMemcpyHostToDevice, stream), WHAT);
    }

    /* `host` is filled by the next call of this, or of `deliver`. */
    void receive(char *host, const void *device, int64_t bytes) {
        char *pinned = take(bytes);
        check(cudaMemcpyAsync(pinned, device, (size_t)bytes, cudaMemcpyDeviceToHost, stream), WHAT);
        deliver();
        check(cudaEventRecord(arrived, stream), WHAT);
        incoming = {host, pinned, bytes};
    }

    void deliver() {
        if (!incoming.bytes)
            return;
        check(cudaEventSynchronize(arrived), WHAT);
        copy_in_parallel(incoming.host, incoming.pinned, incoming.bytes);
        incoming = {};
    }

  private:
    char *take(int64_t bytes) {
        if (used + bytes > SEGMENT_BYTES) {
            check(cudaEventRecord(drained[segment], stream), WHAT);
            segment = (segment + 1) % SEGMENTS;
            used = 0;
            check(cudaEventSynchronize(drained[segment]), WHAT);
        }
        char *pinned = memory + segment * SEGMENT_BYTES + used;
        used += round_up(bytes, 256);
        return pinned;
    }

    static constexpr const char *WHAT = "copying between host and device";
    char *memory = nullptr;
    cudaEvent_t drained[SEGMENTS] = {}, arrived = {};
    int segment = 0;
    int64_t used = 0;
    struct {
        char *host, *pinned;
        int64_t bytes;
    } incoming = {};
};

Ring &ring() {
    static Ring shared;
    return shared;
}

QD_DEVICE void convert(void *out, qd_type out_type, const void *in, qd_type in_type) {
    if (out_type != in_type)
        qd_store_value(out, out_type, 0, qd_load(in, in_type, 0));
    else if (qd_type_size(in_type) == 4)
        *static_cast<uint32_t *>(out) = *static_cast<const uint32_t *>(in);
    else if (qd_type_size(in_type) == 2)
        *static_cast<uint16_t *>(out) = *static_cast<const uint16_t *>(in);
    else
        *static_cast<uint8_t *>(out) = *static_cast<const uint8_t *>(in);
}

/* A run of a matrix's elements, counted row by row, as they lie on the host. */
struct Piece {
    qd_mat dense; /* one row on the device: part of the matrix itself unless `staged` */
    bool staged;
    int64_t first, host_offset, bytes;
};

void exchange(qd_mat m, Piece piece, bool into_matrix) {
    each_cell(1, piece.dense.cols, [=] __device__(int64_t, int64_t i) {
        void *element = qd_mat_at(m, (piece.first + i) / m.cols, (piece.first + i) % m.cols);
        void *staged = qd_mat_at(piece.dense, 0, i);
        if (into_matrix)
            convert(element, m.type, staged, piece.dense.type);
        else
            convert(staged, piece.dense.type, element, m.type);
    });
}

template <class F> void each_piece(qd_mat m, qd_type host_type, F move) {
    int64_t size = qd_type_size(host_type), total = m.rows * m.cols;
    bool staged = host_type != m.type || (m.rows > 1 && m.stride != m.cols);
    for (int64_t first = 0; first < total; first += SEGMENT_BYTES / size) {
        int64_t length = QD_MIN(SEGMENT_BYTES / size, total - first);
        void *data = staged ? workspace_bytes(0, length * size) : qd_mat_at(m, 0, first);
        move(Piece{qd_mat_of(data, host_type, 1, length), staged, first, first * size,
                   length * size});
    }
}

} // namespace

void upload(qd_mat m, const void *host, qd_type host_type) {
    each_piece(m, host_type, [&](Piece piece) {
        ring().send(piece.dense.data, static_cast<const char *>(host) + piece.host_offset,
                    piece.bytes);
        if (piece.staged)
            exchange(m, piece, true);
    });
}

void download(void *host, qd_type host_type, qd_mat m) {
    each_piece(m, host_type, [&](Piece piece) {
        if (piece.staged)
            exchange(m, piece, false);
        ring().receive(static_cast<char *>(host) + piece.host_offset, piece.dense.data,
                       piece.bytes);
    });
    wait();
    ring().deliver();
}

} // namespace gpu
