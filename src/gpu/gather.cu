#include "gpu/gather.h"

#include <algorithm>
#include <vector>

#include "gpu/fault_record.h"
#include "gpu/kernels/gather.h"
#include "gpu/runtime.h"

namespace rowpool::gpu {
namespace {

// A selection whose inner size and strides count units.
struct UnitSelection : Selection {
  int unit_bytes;
  int32_t member;

  [[nodiscard]] int64_t units() const { return outer * num_ids * inner; }
  [[nodiscard]] int64_t id_step() const { return num_ids == 1 ? 0 : id_stride * ids.bytes_each(); }

  [[nodiscard]] bool fits_32_bits() const {
    const int64_t longest = std::max({outer == 1 ? 0 : std::max(from.outer, to.outer), from.row,
                                      to.row, from.inner, to.inner, id_step()});
    return units() <= ROWPOOL_MAX_COUNT && longest <= UINT32_MAX;
  }

  [[nodiscard]] bool is_plain_rows() const {
    return outer == 1 && from.inner == unit_bytes && to.inner == unit_bytes &&
           to.row == inner * unit_bytes;
  }

  template <class Index>
  [[nodiscard]] GatherEnds<Index> ends() const {
    return {input,
            output,
            ids.data,
            static_cast<Index>(id_step()),
            static_cast<Index>(units()),
            Divider<Index>::by(static_cast<Index>(inner)),
            rows,
            member,
            ids.is_64_bit};
  }

  template <class Index>
  [[nodiscard]] StridedGeometry<Index> strided() const {
    const auto narrow = [](const Strides& strides) {
      return UnitStrides<Index>{static_cast<Index>(strides.outer), static_cast<Index>(strides.row),
                                static_cast<Index>(strides.inner)};
    };
    return {ends<Index>(), Divider<Index>::by(num_ids), narrow(from), narrow(to)};
  }
};

// Calls visit(UnitSelection) with the widest words that the selection allows. That is once, unless
// its elements lie apart and are misaligned: then each word of an element is a selection.
template <class Visitor>
void cut_into_words(const Selection& given, int32_t member, const Visitor& visit) {
  const int element = given.element_bytes;
  uint64_t bits = reinterpret_cast<uintptr_t>(given.input) |
                  reinterpret_cast<uintptr_t>(given.output) | given.from.row | given.to.row |
                  kWidestLoad;
  if (given.outer > 1) bits |= given.from.outer | given.to.outer;
  UnitSelection words{given, 0, member};
  if (given.from.inner == element && given.to.inner == element) {
    words.unit_bytes = widest_word(bits | (given.inner * element));
    words.inner = given.inner * element / words.unit_bytes;
    words.from.inner = words.unit_bytes;
    words.to.inner = words.unit_bytes;
    visit(words);
    return;
  }
  words.unit_bytes = widest_word(bits | element);
  for (int byte = 0; byte < element; byte += words.unit_bytes) {
    if (given.rows > 0) words.input = given.input + byte;  // Else it may be null.
    words.output = given.output + byte;
    visit(words);
    words.member = -1;
  }
}

class GatherLauncher {
 public:
  GatherLauncher(const GatherProblem& problem, const DeviceTraits& traits, Stream stream)
      : rules_{problem.rule, GpuFaultRecord::sink_of(problem.faults), problem.op},
        traits_(traits),
        stream_(stream) {}

  template <int kBytes = kWidestWord>
  void copy(const UnitSelection& words) const {
    if constexpr (kBytes > 1) {
      if (words.unit_bytes < kBytes) return copy<kBytes / 2>(words);
    }
    log_line(kVendorName, " gather: ", words.units(), " words of ", kBytes, " bytes");
    const WordMover<kBytes> mover;
    if (!words.fits_32_bits() || !words.is_plain_rows()) return move_strided(words, mover);
    move(RowGeometry<kBytes>{words.ends<uint32_t>(), static_cast<uint32_t>(words.from.row)}, mover);
  }

  void convert(const Selection& given, const Conversion& conversion) const {
    log_line(kVendorName, " gather: ", name_of(conversion.from), " to ", name_of(conversion.to));
    UnitSelection quads{given, 0, 0};
    quads.inner = ceil_div<int64_t>(given.inner, kQuad);
    quads.from.inner *= kQuad;
    quads.to.inner *= kQuad;
    visit_scalar(conversion.from, [&](auto zero) {
      using Scalar = decltype(zero);
      this->move_strided(quads, QuadConverter<Scalar>{conversion.from, conversion.to,
                                                      static_cast<Scalar>(conversion.scale),
                                                      static_cast<int32_t>(given.inner)});
    });
  }

  // A launch costs more with large arguments, so small groups have their own kernel.
  void copy_group(const std::vector<UnitSelection>& group) const {
    visit_trait<&VendorTraits::most_argument_bytes>([&](auto most_bytes) {
      constexpr bool kFits = sizeof(GatherGroupArgs<256>) <= decltype(most_bytes)::value;
      this->copy_in_launches_of<kFits ? 256 : kSmallGroup>(group);
    });
  }

 private:
  static constexpr size_t kSmallGroup = 32;

  template <size_t kCapacity>
  void copy_in_launches_of(const std::vector<UnitSelection>& group) const {
    for (size_t first = 0; first < group.size(); first += kCapacity) {
      const size_t count = std::min(group.size() - first, kCapacity);
      if (count <= kSmallGroup) {
        copy_members<kSmallGroup>(&group[first], count);
      } else {
        copy_members<kCapacity>(&group[first], count);
      }
    }
  }

  static int64_t blocks_for(int64_t units, int in_flight) {
    return ceil_div(units, int64_t{gather_threads(in_flight)} * in_flight);
  }

  template <int kInFlight, class Geometry, class Mover>
  void launch_one(const Geometry& geometry, const Mover& mover) const {
    launch(gather_units<kInFlight, Geometry, Mover>,
           {"gather_units", blocks_for(static_cast<int64_t>(geometry.units), kInFlight),
            gather_threads(kInFlight), traits_.launches_early},
           stream_, GatherArgs<Geometry, Mover>{geometry, mover, rules_});
  }

  template <class Geometry, class Mover>
  void move(const Geometry& geometry, const Mover& mover) const {
    if (is_small_gather(geometry.units, traits_)) return launch_one<1>(geometry, mover);
    launch_one<kUnitsInFlight>(geometry, mover);
  }

  template <class Mover>
  void move_strided(const UnitSelection& selection, const Mover& mover) const {
    if (selection.fits_32_bits()) return move(selection.strided<uint32_t>(), mover);
    launch_one<kUnitsInFlight>(selection.strided<uint64_t>(), mover);
  }

  template <int kCapacity>
  void copy_members(const UnitSelection* members, size_t count) const {
    GatherGroupArgs<kCapacity> args{rules_, static_cast<int32_t>(count), {}};
    int64_t blocks = 0;
    for (size_t i = 0; i < count; ++i) {
      args.members[i] = {members[i].strided<uint32_t>(), static_cast<int32_t>(blocks),
                         members[i].unit_bytes};
      blocks += blocks_for(members[i].units(), kUnitsInFlight);
    }
    launch(gather_group<kCapacity>,
           {"gather_group", blocks, gather_threads(kUnitsInFlight), traits_.launches_early},
           stream_, args);
  }

  GatherRules rules_;
  const DeviceTraits& traits_;
  Stream stream_;
};

}  // namespace

void launch_gather(const GatherProblem& problem, const DeviceTraits& traits, Stream stream) {
  const GatherLauncher launcher(problem, traits, stream);
  std::vector<UnitSelection> group;
  for (int32_t member = 0; member < problem.count; ++member) {
    const Selection& selection = problem.selections[member];
    if (selection.outer == 0 || selection.num_ids == 0 || selection.inner == 0) continue;
    if (problem.conversion) {
      launcher.convert(selection, *problem.conversion);
      continue;
    }
    // A member that needs 64-bit arithmetic is large enough to fill a launch by itself.
    cut_into_words(selection, member, [&](const UnitSelection& words) {
      if (problem.count > 1 && words.fits_32_bits()) {
        group.push_back(words);
      } else {
        launcher.copy(words);
      }
    });
  }
  launcher.copy_group(group);
}

}  // namespace rowpool::gpu
