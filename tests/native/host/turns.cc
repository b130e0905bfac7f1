// Runs the generated cell in cell.h as the CUDA kernels would, on the buffers that
// lib/cuda/device/common/generated.cuh describes. It checks the compiler's side without a GPU.
#include <vector>

#include "cell.h"

namespace {

struct Unit {
  float v[1];
};

// One sequence's planes, as [unit][plane].
using Planes = std::vector<std::vector<Unit>>;

Planes load(const float* from, int planes, int width) {
  Planes result(width, std::vector<Unit>(planes));
  for (int i = 0; from && i < planes * width; ++i) result[i % width][i / width] = {from[i]};
  return result;
}

void store(const Planes& planes, float* to) {
  for (size_t j = 0; j < planes[0].size(); ++j) {
    for (const auto& unit : planes) *to++ = unit[j].v[0];
  }
}

Planes multiply(const Planes& sent, const float* r, int width, bool backward) {
  Planes received = load(nullptr, Cell::kGates, width);
  for (int i = 0; Cell::kDense && i < width * Cell::kGates * width; ++i) {
    const int row = i / width / Cell::kGates, gate = i / width % Cell::kGates, column = i % width;
    if (r[i] == 0) continue;  // The kernels send zeros for the padding, whatever the cell gave.
    if (backward) received[row][0].v[0] += r[i] * sent[column][gate].v[0];
    if (!backward) received[column][gate].v[0] += r[i] * sent[row][0].v[0];
  }
  return received;
}

}  // namespace

extern "C" void run(int groups, int steps, int batch, int width, int backward, const float* r,
                    const float* vectors, const bool* reverse, const float* inputs,
                    const float* carry_in, float* carry_out, float* outputs) {
  for (int sequence = 0; sequence < groups * batch; ++sequence) {
    const int group = sequence / batch, carry = sequence * Cell::kStates * width;
    const Planes fixed = load(vectors + group * Cell::kVectors * width, Cell::kVectors, width);
    Planes states = load(carry_in + carry, Cell::kStates, width);
    Planes sent = load(nullptr, Cell::kGates, width), out = load(nullptr, Cell::kSaved, width);
    for (int i = 0; i < steps; ++i) {
      const int t = reverse[group] != backward ? steps - 1 - i : i;
      const int at = ((group * steps + t) * batch + sequence % batch) * width;
      const Planes in = load(inputs + at * Cell::kInputs, Cell::kInputs, width);
      const Planes received =
          multiply(sent, r + group * width * Cell::kGates * width, width, backward);
      for (int u = 0; u < width; ++u)
        Cell::step(0, &in[u][0], &received[u][0], &fixed[u][0], &states[u][0], &sent[u][0],
                   &out[u][0]);
      store(out, outputs + at * Cell::kSaved);
    }
    store(states, carry_out + carry);
  }
}
