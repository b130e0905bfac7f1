#include "cuda/runtime/source.h"

#include "cuda/planner/planner.h"

namespace haste::cuda {
namespace {

const char* folder_of(const Plan& plan) {
  if (plan.family == Family::kElementwise) return "elementwise";
  if (plan.family == Family::kDirect) return "direct";
  return plan.resident() ? "resident" : "streamed";
}

// Defines the constant `name`. list(set) calls set(field, number) for each of its fields.
template <class List>
std::string constant(const std::string& type, const std::string& name, const char* start,
                     List list) {
  std::string text =
      "constexpr " + type + " " + name + " = [] {\n  " + type + " x{" + start + "};\n";
  list([&](const std::string& field, int value) {
    text += "  assign(x." + field + ", " + std::to_string(value) + ");\n";
  });
  return text + "  return x;\n}();\n";
}

}  // namespace

std::string kernel_source(Variant variant, const Plan& plan, const Card& card) {
  // Options that make no difference to a kernel are cleared, so that more problems share it.
  variant.exact = false;  // it only chooses the family
  variant.per_sequence &= variant.backward && plan.streamed();
  variant.narrow_vectors &= size_of(variant.dtype) == 2;
  return std::string(variant.cell.source) +
         "\n#include <cuda/planner/plan.h>\n"
         "namespace haste::cuda {\n"
         "template <class T> constexpr void assign(T& field, int value) { field = T(value); }\n" +
         constant("Variant", "kVariant", "info_of<Cell>()",
                  [&](auto set) { for_each_field(variant, set); }) +
         constant("Plan", "kPlan", "",
                  [&](auto set) {
                    set("family", int(plan.family)), for_each_field(plan, set),
                        set("full", plan.full);
                  }) +
         constant("Card", "kCard", "",
                  [&](auto set) {
                    set("architecture", card.architecture), set("hopper", card.hopper);
                    set("shared_bytes", card.shared_bytes);
                  }) +
         "}\n#include <cuda/device/" + folder_of(plan) + "/kernel.cuh>\n";
}

}  // namespace haste::cuda
