#include <algorithm>

#include "cells/registry.h"
#include "core/check.h"
#include "cuda/runtime/kernels.h"
#include "cuda/runtime/run.h"

namespace haste::cuda {
namespace {

int block_threads(const Plan& plan) {
  if (plan.family == Family::kElementwise) return kElementwiseThreads;
  if (plan.family == Family::kDirect) return plan.layout.tile_threads;
  return plan.resident() ? kBlockThreads : kStreamedThreads;
}

}  // namespace

void run(const Call& call, const Plan& plan, cudaStream_t stream) {
  if (call.sequences() == 0) return;
  expect_workspace(call, plan.layout.workspace_bytes);
  const void* kernel = nullptr;
  with_cell(call.cell, [&](auto cell) { kernel = find_kernel<decltype(cell)>(call, plan); });
  const unsigned cluster = plan.family == Family::kCluster ? plan.team : plan.multicast;
  constexpr int kPortableBytes = 48 << 10, kPortableCluster = 8;
  if (plan.layout.shared_bytes > kPortableBytes || cluster > kPortableCluster)
    allow_large_launches(kernel, current_limits());

  // Either attribute starts a team's blocks together, so no block waits for one that cannot start.
  cudaLaunchAttribute together[] = {{cudaLaunchAttributeCooperative},
                                    {cudaLaunchAttributeClusterDimension}};
  together[0].val.cooperative = plan.cooperative();
  together[1].val.clusterDim = {cluster, 1, 1};
  for (int64_t first = 0; first < plan.tasks; first += plan.teams) {
    if (plan.cooperative()) {
      check(cudaMemsetAsync(call.workspace, 0, plan.layout.zeroed_bytes, stream),
            "clear the workspace");
    }
    const unsigned blocks = std::min<int64_t>(plan.teams, plan.tasks - first) * plan.team;
    const cudaLaunchConfig_t launch{
        dim3(blocks), dim3(block_threads(plan)), size_t(plan.layout.shared_bytes), stream,
        together,     1u + (cluster > 1)};
    const void* arguments[] = {&call, &plan, &first};
    check(cudaLaunchKernelExC(&launch, kernel, const_cast<void**>(arguments)), "launch the kernel");
  }
}

}  // namespace haste::cuda
