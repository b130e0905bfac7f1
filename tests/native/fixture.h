// A pass with random data in host memory, for programs that drive the back ends directly.
#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "core/problem.h"

namespace haste::testing {

constexpr const char* kDTypeNames[] = {"bfloat16", "float16", "float32", "float64"};

using Random = std::mt19937_64;

// The optional buffers that a Problem does not speak of.
struct Options {
  bool carry = true, reverse = false;
  double magnitude = 1;  // of the cotangents, or of a forward pass's xW and state
};

struct Array {
  size_t member;  // where its pointer is in a Buffers
  DType dtype;
  bool output;
  std::vector<char> bytes;

  void*& pointer(Buffers& buffers) const;
  std::vector<double> values() const;
};

struct Fixture {
  Problem problem;
  double magnitude;
  std::map<std::string, Array> arrays;  // outputs start as NaN

  // A backward pass reads random residuals, unless it is then given a forward pass's.
  Fixture(const Problem& problem, const Options& options, Random& random);
  void follow(const Fixture& forward);

  // An output's values, as far as they are defined: gradients that may be pooled are summed.
  std::vector<double> result(const std::string& name) const;

  // A call over this fixture's memory, without a workspace.
  Call call();
};

Problem make_problem(const std::string& cell, DType dtype, int groups, int batch, int steps,
                     int hidden);
std::string summary(const Problem& problem);

}  // namespace haste::testing
