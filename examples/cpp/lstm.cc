// Checks an LSTM against a plain loop, and times inference and training.
#include "example.h"

int main() {
  return check_and_time(
      haste::Cell::kLstm, 4, false, [](const double* p, const double* q, double& h, double& c) {
        c = sigmoid(p[2] + q[2]) * c + sigmoid(p[0] + q[0]) * std::tanh(p[1] + q[1]);
        h = sigmoid(p[3] + q[3]) * std::tanh(c);
      });
}
