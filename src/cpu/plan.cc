#include "cpu/plan.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "cpu/bags.h"
#include "cpu/faults.h"
#include "cpu/ids.h"
#include "cpu/repairs.h"

namespace rowpool::cpu {
namespace {

constexpr int64_t kLeastIdsPerTask = 1 << 13;
// A segment of more ids no longer fits a core's cache, and might keep the others waiting.
constexpr int64_t kMostIdsSortedAlone = 1 << 17;

// Adjacent features whose tables all come after those of the earlier features. The ids arrive
// feature by feature, so each segment is sorted apart, by only the bits that its rows need.
struct Segment {
  int32_t first_feature;
  Keys keys;  // The greatest is past its rows, for the ids that are left out.
  Range ids;
};

std::vector<Segment> segments_of(const TableLayout& layout) {
  std::vector<Segment> segments;
  int32_t index = 0;
  for (const Feature& feature : layout.features) {
    const Table& table = layout.tables[feature.table];
    Segment joined{index++, {table.first_key, table.first_key + table.rows}, {}};
    for (; !segments.empty() && segments.back().keys.greatest > joined.keys.least;
         segments.pop_back()) {
      const Segment& earlier = segments.back();
      joined = {earlier.first_feature,
                {smaller(earlier.keys.least, joined.keys.least),
                 larger(earlier.keys.greatest, joined.keys.greatest)},
                {}};
    }
    segments.push_back(joined);
  }
  return segments;
}

// Their ranges cover the `count` ids, even if the offsets have changed since they were checked.
void find_ids(const Batch& batch, int64_t count, std::vector<Segment>& segments) {
  int64_t end = count;
  for (auto segment = segments.rbegin(); segment != segments.rend(); ++segment) {
    const int64_t begin = batch.offset(batch.first_bag_of(segment->first_feature));
    segment->ids = {clamp<int64_t>(begin, 0, end), end};
    end = segment->ids.begin;
  }
}

// Writes each id's lookup at its position.
bool list_lookups(const TableLayout& layout, const Attempt attempt, const BagSpan span,
                  uint32_t key_of_left_out, Lookup* lookups) {
  const Batch& batch = attempt.batch;
  const Table table = table_of(layout, span.place);
  const uint64_t plain =
      table.frozen || table.remapping.size != 0 ? 0 : plain_ids(batch.rule, table.rows);
  Range whole{0, batch.offset(span.first_bag)};
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    whole = {whole.end, batch.offset(bag + 1)};
    if (!batch.is_sound(bag, whole.begin, whole.end)) return false;
    const Range part = span.clip(whole);
    for (int64_t position = part.begin; position < part.end; ++position) {
      const int64_t id = batch.ids[position];
      uint32_t key = table.first_key + static_cast<uint32_t>(id);
      if (is_unlikely(static_cast<uint64_t>(id) >= plain)) {
        const ResolvedId found = batch.resolve(id, table.rows, table.remapping);
        if (found.faults > 0 && !attempt.is_repaired) return false;
        key = is_row(found.row) && !table.frozen ? table.first_key + found.row : key_of_left_out;
      }
      lookups[position] = {key, static_cast<int32_t>(position + attempt.skipped), bag};
    }
  }
  return true;
}

void sort_segments(const Threads& threads, const PlanWorkspace& workspace,
                   const std::vector<Segment>& segments, Lookup* lookups) {
  const int64_t count = segments.back().ids.end;
  const auto is_shared = [&](const Segment& segment) {
    return segment.ids.end - segment.ids.begin > smaller(count / 4, kMostIdsSortedAlone);
  };
  int64_t left = count;
  for (const Segment& segment : segments) {
    if (!is_shared(segment)) continue;
    workspace.sort(threads, lookups, segment.ids, segment.keys);
    left -= segment.ids.end - segment.ids.begin;
  }
  if (left == 0) return;
  threads.share(count, kLeastIdsPerTask, [&](Range share) {
    auto segment = std::partition_point(segments.begin(), segments.end(), [&](const Segment& some) {
      return some.ids.begin < share.begin;
    });
    for (; segment != segments.end() && segment->ids.begin < share.end; ++segment) {
      if (!is_shared(*segment)) workspace.sort_alone(threads, lookups, segment->ids, segment->keys);
    }
  });
}

// Closes the gaps at the sorted segments' ends, and returns how many lookups remain.
int32_t drop_left_out(const std::vector<Segment>& segments, Lookup* lookups) {
  Lookup* kept = lookups;
  for (const Segment& segment : segments) {
    Lookup* begin = lookups + segment.ids.begin;
    Lookup* end = std::partition_point(begin, lookups + segment.ids.end, [&](const Lookup& lookup) {
      return lookup.key < segment.keys.greatest;
    });
    kept = kept == begin ? end : std::copy(begin, end, kept);
  }
  return static_cast<int32_t>(kept - lookups);
}

uint64_t hash_blocks(const TableLayout& layout, const Batch& batch) {
  if (!batch.has_blocks()) return 0;
  constexpr uint64_t kOddFactor = 0x9E3779B97F4A7C15;
  uint64_t hash = 0;
  for (size_t feature = 0; feature < layout.features.size(); ++feature) {
    hash = (hash ^ batch.first_bag_of(static_cast<int32_t>(feature))) * kOddFactor;
  }
  return hash;
}

// Returns false at a fault.
bool try_plan(const TableLayout& layout, const Threads& threads, const PlanProblem& problem,
              const Attempt& attempt) {
  const Plan plan = plan_of(problem);
  Arena arena(problem.workspace);
  const PlanWorkspace workspace(arena, problem.batch.num_ids);
  const BagSplit split(attempt.batch, kLeastIdsPerTask, Cuts::kAnywhere);
  const int32_t count = split.ids_in_use();
  log_line("cpu plan: ", count, " ids, ", split.tasks(), " tasks");
  std::vector<Segment> segments = segments_of(layout);
  const bool sound = split.run(threads, [&](const BagSpan& span) {
    const auto later = std::partition_point(
        segments.begin(), segments.end(),
        [&](const Segment& some) { return some.first_feature <= span.place.feature; });
    return list_lookups(layout, attempt, span, std::prev(later)->keys.greatest, plan.lookups);
  });
  if (!sound) return false;
  find_ids(attempt.batch, count, segments);
  sort_segments(threads, workspace, segments, plan.lookups);
  plan.header->blocks_hash = hash_blocks(layout, problem.batch);
  plan.header->num_lookups = drop_left_out(segments, plan.lookups);
  plan.header->was_repaired = attempt.is_repaired;
  return true;
}

}  // namespace

void mark_as_failed(uint64_t fingerprint, const PlanProblem& problem) {
  const Batch& batch = problem.batch;
  *plan_of(problem).header = {
      fingerprint, 0, batch.batch_size, batch.num_bags, batch.num_ids, PlanHeader::kFailed, false};
}

void make_plan(const TableLayout& layout, uint64_t fingerprint, const Threads& threads,
               const PlanProblem& problem) {
  mark_as_failed(fingerprint, problem);
  run_checked(layout, problem.batch, problem.op, problem.faults,
              [&](const Attempt& attempt) { return try_plan(layout, threads, problem, attempt); });
}

void check_plans(const TableLayout& layout, uint64_t fingerprint, const UpdateProblem& problem) {
  for (size_t index = 0; index < problem.pieces.size(); ++index) {
    const Batch& batch = problem.pieces[index].batch;
    const PlanHeader& header = *plan_of(problem.pieces[index]).header;
    require(header.fingerprint == fingerprint, "pieces[", index,
            "].plan is not a plan for these tables");
    require(header.batch_size == batch.batch_size && header.num_ids == batch.num_ids, "pieces[",
            index, "].plan was made for batch_size ", header.batch_size, " and num_ids ",
            header.num_ids, ", not ", batch.batch_size, " and ", batch.num_ids);
    require(header.num_bags == batch.num_bags, "pieces[", index, "].plan was made for ",
            header.num_bags, " bags, not ", batch.num_bags);
    check_blocks(layout, batch, ROWPOOL_OPERATOR_TABLES_UPDATE);
    if (header.num_lookups == PlanHeader::kFailed) {
      fail(ROWPOOL_BAD_INDEX, "pieces[", index, "].plan was made from a bad id or offset");
    }
    // Otherwise a row might take its gradient from a narrower feature's place.
    if (header.blocks_hash != hash_blocks(layout, batch)) {
      fail(ROWPOOL_BAD_INDEX, "pieces[", index,
           "].plan was made for blocks that gave the features other bags");
    }
  }
}

}  // namespace rowpool::cpu
