// Trains every cell with zoneout, as whole sequences and step by step, and checks all gradients.
#include <string>

#include "example.h"

int main() {
  constexpr int kGates[] = {4, 3, 1, 1, 4, 3, 1};  // in the order of haste::Cell
  bool passed = true;
  for (int cell = 0; cell < 7; ++cell) {
    for (const int hidden : {16, 13}) {
      Model<double> model({haste::Cell(cell), haste::DType::kFloat64, 6, 3, 5, hidden},
                          kGates[cell]);
      Array<uint8_t> mask(model.y.host.size());
      for (size_t i = 0; i < mask.host.size(); ++i) mask.host[i] = i % 5 != 0;
      mask.upload(mask.host);
      model.sequence.zoneout_mask = mask.device;
      const std::string name = "cell " + std::to_string(cell) + ", H=" + std::to_string(hidden);
      passed &= report(name.c_str(), gradient_error(model, false), 1e-6);
      passed &= report((name + ", by steps").c_str(), gradient_error(model, true), 1e-6);
    }
  }
  return !passed;
}
