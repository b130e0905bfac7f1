// LayerNorm inside a step, for cells that see only a few units of a row at a time.
//
// A step with n norms is evaluated in n + 1 stages. Stage s knows the statistics of the s norms
// that come first, and gathers its units' share of the next. The back end then merges the shares
// of the whole row. Only the last stage's results are used, so the compiler drops the rest.
#pragma once

#include "core/problem.h"

namespace haste {

constexpr double kNormEpsilon = 1e-5;

// A share of a row's statistics. Forward: the mean, and the sum of squared distances from it.
// Backward: the sums of the gradient, of the gradient times the normalised value, and of that
// value.
template <class Real>
struct Share {
  Real count, first, second, third = 0;
};

// The whole row's. Forward: the mean and 1 / deviation. Backward: what to take from each gradient,
// and what to take per unit of its normalised value.
template <class Real>
struct Statistics {
  Real first, second;
};

template <bool kBackward, class X>
struct RowMaths {
  using Real = typename X::Real;

  // Shares add up once they are `about` one pivot, which is the mean of any of them. Forward that
  // keeps them accurate when the mean dwarfs the deviation.
  static HASTE_INLINE Share<Real> about(Share<Real> share, Real pivot) {
    if constexpr (kBackward) return share;
    const Real gap = share.first - pivot, sum = share.count * gap;
    return {share.count, sum, share.second + sum * gap};
  }

  static HASTE_INLINE Share<Real> add(Share<Real> a, Share<Real> b) {
    return {a.count + b.count, a.first + b.first, a.second + b.second,
            kBackward ? a.third + b.third : 0};
  }

  // The inverse of about().
  static HASTE_INLINE Share<Real> centred(Share<Real> sums, Real pivot) {
    if constexpr (kBackward) return sums;
    const Real gap = X::ratio(sums.first, sums.count > 0 ? sums.count : 1);
    const Real squares = sums.second - sums.first * gap;
    return {sums.count, pivot + gap, squares < 0 ? 0 : squares};
  }

  // Merges shares one by one.
  struct Total {
    Share<Real> sums{};
    Real pivot = 0;

    HASTE_INLINE void include(Share<Real> share) {
      if (sums.count == 0) pivot = share.first;
      sums = add(sums, about(share, pivot));
    }
    HASTE_INLINE Share<Real> merged() const { return centred(sums, pivot); }
  };

  static HASTE_INLINE Statistics<Real> finish(Share<Real> all) {
    const Real each = X::ratio(1, all.count);
    if constexpr (kBackward) {
      // Normalised values sum to zero only as far as the mean was exact. Gradients must do better,
      // as the common part of R that made the mean large multiplies their sum.
      return {(all.first - all.third * each * all.second) * each, all.second * each};
    } else {
      return {all.first, X::rsqrt(all.second * each + Real(kNormEpsilon))};
    }
  }
};

// What a cell sees of its row in stage kStage. Norms are numbered in forward order.
template <int kNorms, int kStage, class X>
struct Row {
  using Real = typename X::Real;

  bool relu;
  int lanes;                      // how many of X's lanes are units of the layer
  const Statistics<Real>* known;  // by stage
  const Real* scales;             // backward: by norm, the forward pass's 1 / deviation
  Share<Real> share;

  // Normalises kPlanes values per unit together, in place.
  template <int kNorm, int kPlanes>
  HASTE_INLINE void normalize(X* values) {
    if constexpr (kNorm == kStage) {
      const Real count = Real(lanes * kPlanes);
      const Real mean = X::ratio(total<kPlanes>([&](int j) { return values[j]; }),  //
                                 lanes ? count : 1);
      share = {count, mean, total<kPlanes>([&](int j) {
                 const X gap = values[j] - X(mean);
                 return gap * gap;
               })};
    } else if constexpr (kNorm < kStage) {
      HASTE_UNROLL
      for (int j = 0; j < kPlanes; ++j) {
        values[j] = (values[j] - X(known[kNorm].first)) * X(known[kNorm].second);
      }
    }
  }

  // Replaces the gradients of the `normal` values with those of the values before the norm.
  template <int kNorm, int kPlanes>
  HASTE_INLINE void normalize_gradient(X* gradients, const X* normal) {
    constexpr int kTurn = kNorms - 1 - kNorm;
    if constexpr (kTurn == kStage) {
      share = {Real(lanes * kPlanes), total<kPlanes>([&](int j) { return gradients[j]; }),
               total<kPlanes>([&](int j) { return gradients[j] * normal[j]; }),
               total<kPlanes>([&](int j) { return normal[j]; })};
    } else if constexpr (kTurn < kStage) {
      // Lanes beyond the layer's units see no resets, so a NaN in the row's statistics must not
      // stay in them. A product with zero would keep it.
      HASTE_UNROLL
      for (int j = 0; j < kPlanes; ++j) {
        const X centred = gradients[j] - X(known[kTurn].first) - normal[j] * X(known[kTurn].second);
        gradients[j] = select(X::first(lanes), centred * X(scales[kNorm]), X(0));
      }
    }
  }

 private:
  template <int kPlanes, class F>
  HASTE_INLINE Real total(F term) const {
    X all = term(0);
    HASTE_UNROLL
    for (int j = 1; j < kPlanes; ++j) all = all + term(j);
    return sum(select(X::first(lanes), all, X(0)));
  }
};

}  // namespace haste
