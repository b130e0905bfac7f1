// Checks a GRU against a plain loop, and times inference and training.
#include "example.h"

int main() {
  return check_and_time(haste::Cell::kGru, 3, true,
                        [](const double* p, const double* q, double& h, double&) {
                          const double z = sigmoid(p[0] + q[0]), r = sigmoid(p[1] + q[1]);
                          h = z * h + (1 - z) * std::tanh(p[2] + r * q[2]);
                        });
}
