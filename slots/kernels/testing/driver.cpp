// Runs the kernels of one instruction set (-DKERNELS=name) without the engine, for the tests in tests/kernels.
//
// It reads operations from standard input and writes their results. Each array has an allocation of exactly its
// size, so that AddressSanitizer sees any access beyond it.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <thread>
#include <vector>

#include "../kernels.h"

using namespace slotwise;

namespace {

const Kernels& kernels = KERNELS;
std::deque<std::vector<char>> arrays;

void read_into(void* to, size_t bytes) {
    if (bytes && std::fread(to, 1, bytes, stdin) != bytes) std::exit(0);
}

template <class T = int64_t>
T read() {
    T value;
    read_into(&value, sizeof value);
    return value;
}

char* allocate(size_t bytes) { return arrays.emplace_back(bytes, char(0xff)).data(); }  // NaNs, to show stale reads

Tensor read_tensor() {
    Tensor tensor{nullptr, Type(read()), {read(), read(), read(), read()}, {read(), read(), read(), read()}};
    const int64_t bytes = read();
    read_into(tensor.data = allocate(bytes), bytes);
    return tensor;
}

void write(const char* data, size_t bytes) {
    std::fwrite(data, 1, bytes, stdout);
    std::fflush(stdout);
}

template <class Work>
void run_team(int size, size_t workspace_bytes, Work work) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, nullptr, size);
    const auto wait = [](void* barrier) { pthread_barrier_wait(static_cast<pthread_barrier_t*>(barrier)); };
    char* workspace = allocate(workspace_bytes);
    std::vector<std::thread> threads;
    for (int thread = 0; thread < size; thread++)
        threads.emplace_back(work, Team{thread, size, workspace, wait, &barrier});
    for (std::thread& thread : threads) thread.join();
}

// Writes the product, and then the weights as they are read back from their panels.
void multiply(int threads) {
    const Tensor whole = read_tensor();
    MatMul op{whole, read(), {}, {}, {}};
    op.weights.size[1] = read();
    op.input = read_tensor(), op.experts = read_tensor(), op.output = read_tensor();
    const MatrixKernels& matrices = *kernels.for_type(whole.type);
    const int64_t width = whole.size[0], row_bytes = whole.stride[1];
    op.weights.data = allocate(divide_up(whole.rows(), max_panel_rows) * max_panel_rows * row_bytes);
    matrices.pack(whole.data, op.weights.data, width, whole.rows());
    run_team(threads, matrices.workspace(op, threads), [&](Team team) { matrices.multiply(op, team); });
    write(op.output.data, op.output.rows() * op.output.stride[1]);
    char* row = allocate(row_bytes);
    for (int64_t index = 0; index < whole.rows(); index++) {
        matrices.read_row(op.weights.data, row, width, index);
        write(row, row_bytes);
    }
}

// Writes the output, and then whether the kernel took the operation.
void attend(int threads) {
    const Attention op{read_tensor(), read_tensor(), read_tensor(), read_tensor(), read_tensor(),
                       read_tensor(), read_tensor(), read<float>(), read<float>()};
    std::atomic<bool> taken = covers(op);
    if (taken)
        run_team(threads, attention_workspace(op, threads), [&](Team team) { taken = kernels.attend(op, team); });
    write(op.output.data, op.output.rows() * op.output.stride[1]);
    write(taken ? "y" : "n", 1);
}

}  // namespace

int main() {
    for (;; arrays.clear()) {
        const auto operation = read() == 0 ? multiply : attend;
        operation(read());
    }
}
