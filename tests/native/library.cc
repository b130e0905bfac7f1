// Checks the C++ library's promises about the caller's stream, handle and threads. It needs a GPU.
#include <dlfcn.h>

#include <thread>

#include "../../examples/cpp/example.h"

namespace {
int stream_changes = 0;
}

// This stands between the library and cuBLAS. Each call discards the handle's workspace.
extern "C" __attribute__((visibility("default"))) cublasStatus_t
cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  ++stream_changes;
  return reinterpret_cast<decltype(&cublasSetStream_v2)>(dlsym(RTLD_NEXT, "cublasSetStream_v2"))(
      handle, stream);
}

int main() {
  bool passed = true;
  const auto expect = [&](bool holds, const char* promise) {
    std::printf("%s: %s\n", promise, holds ? "ok" : "FAILED");
    passed &= holds;
  };
  Model<float> model({haste::Cell::kLayerNormLstm, haste::DType::kFloat32, 6, 3, 5, 1000}, 4);
  const Array<char> blas_workspace(32 << 20);
  check(cudaStreamCreate(&model.context.stream));
  cublasSetStream(model.context.blas, model.context.stream);
  cublasSetWorkspace(model.context.blas, blas_workspace.device, blas_workspace.host.size());

  // A capture fails if anything allocates or waits, and these are the layer's first calls.
  stream_changes = 0;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  check(cudaStreamBeginCapture(model.context.stream, cudaStreamCaptureModeGlobal));
  model.forward(true), model.backward();
  check(cudaStreamEndCapture(model.context.stream, &graph));
  expect(stream_changes == 0, "the handle keeps its workspace");
  check(cudaGraphInstantiate(&replay, graph, 0));
  check(cudaGraphLaunch(replay, model.context.stream));
  const std::vector<float> replayed = model.gradients[model.kX].download();

  model.reset_states(), model.gradients[model.kX].upload(model.gradients[model.kX].host);
  std::thread([&] { model.forward(true), model.backward(); }).join();
  expect(replayed != model.gradients[model.kX].host &&
             model.gradients[model.kX].download() == replayed,
         "a graph and a new thread give the same gradient");
  return !passed;
}
