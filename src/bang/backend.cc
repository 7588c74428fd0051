#include "ops/backend.h"

#include <memory>
#include <string>

#include "bang/faults.h"
#include "bang/gather.h"
#include "bang/rope.h"
#include "bang/tables.h"

namespace rowpool::bang {

CardTables::CardTables(const Card& card, const TableLayout& layout)
    : card_(card),
      layout_(layout),
      on_card_{nullptr,
               nullptr,
               layout.tables[0],
               fingerprint_of(layout),
               static_cast<int32_t>(layout.tables.size()),
               layout.total_rows,
               layout.widest_dim,
               layout.pooling} {
  refuse_float64(layout.tables[0].type);
  if (layout.has_host_tables) {
    fail(ROWPOOL_UNSUPPORTED, "this device has no tables in host memory; place them on the device");
  }
  if (layout.tables.size() == 1 && layout.features.size() == 1) return;
  on_card_.tables =
      tables_.emplace(card, layout.tables.data(), layout.tables.size() * sizeof(Table)).as<Table>();
  on_card_.features =
      features_.emplace(card, layout.features.data(), layout.features.size() * sizeof(Feature))
          .as<Feature>();
}

namespace {

class CardDevice final : public Device {
 public:
  explicit CardDevice(int index)
      : card_(index),
        name_(concat("Cambricon MLU, ", card_.clusters, " clusters of ", card_.cores_per_cluster,
                     " cores")) {
    if (card_.nram_bytes < kNramBytes) {
      fail(ROWPOOL_UNSUPPORTED, "a core of device ", index, " has ", card_.nram_bytes,
           " bytes of NRAM, and the kernels need ", kNramBytes);
    }
    card_.tuning = &tuning_;
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] Tuning* tuning() const override { return &tuning_; }

  [[nodiscard]] std::unique_ptr<FaultRecord> make_fault_record() const override {
    return std::make_unique<CardFaultRecord>(card_);
  }

  void gather(const GatherProblem& problem, void* stream) const override {
    launch_gather(problem, Queue(card_, stream));
  }

  void rope(const RopeProblem& problem, void* stream) const override {
    launch_rope(problem, Queue(card_, stream));
  }

  [[nodiscard]] std::unique_ptr<TableKernels> make_table_kernels(
      const TableLayout& layout) const override {
    return std::make_unique<CardTables>(card_, layout);
  }

 private:
  mutable Tuning tuning_{list_settings()};
  Card card_;
  std::string name_;
};

std::unique_ptr<Device> open_device(const rowpool_context_options& options) {
  return std::make_unique<CardDevice>(options.device);
}

}  // namespace
}  // namespace rowpool::bang

const rowpool::Backend& rowpool::gpu::backend() {
  static constexpr Backend kBackend{"bang", bang::kCompiledTargets, bang::count_cards,
                                    bang::open_device};
  return kBackend;
}
