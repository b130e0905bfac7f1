// The CPU back end.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"
#include "cpu/generated.h"
#include "cpu/workers.h"

namespace haste::cpu {

// The instruction sets that this machine can run, best first.
std::vector<std::string> instruction_sets();

// Enough for the problem, for any smaller batch and for any number of threads.
size_t workspace_bytes(const Problem& problem);

// `instruction_set` is one of instruction_sets(), or empty for the best.
std::string explain(const Problem& problem, std::string_view instruction_set);

// Runs the pass on this thread and on the pool's. The pool's size has no effect on the results.
void run(const Call& call, const Pool& pool, std::string_view instruction_set);

// The same for a generated step. The size of its workspace does not depend on its buffers.
size_t workspace_bytes(const GeneratedCall& call);
void run(const GeneratedCall& call, const Pool& pool);

}  // namespace haste::cpu
