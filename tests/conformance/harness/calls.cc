#include "conformance/harness/calls.h"

#include <deque>

namespace conformance {

Lookup::Lookup(const Tables& tables, const Batch& contents)
    : tables(tables),
      stream(tables.stream.get()),
      output(tables, contents, tables.layout.output_dtype),
      gradient(tables, contents, tables.layout.gradient_dtype) {
  const Layout& layout = tables.layout;
  const auto make_array = [&](size_t count, rowpool_dtype dtype) {
    return Buffer(tables.device, static_cast<int64_t>(count) * bytes_of(dtype),
                  layout.batch_shift * bytes_of(dtype));
  };
  ids = make_array(contents.ids.size(), layout.id_dtype);
  offsets = make_array(contents.offsets.size(), layout.offset_dtype);
  weights = make_array(contents.weights.size(), ROWPOOL_FLOAT32);
  batch = {sizeof(batch),
           contents.size(tables.model),
           ids.data(),
           contents.num_ids(),
           offsets.data(),
           layout.id_dtype,
           layout.offset_dtype,
           weights.data<float>(),
           nullptr};
  if (const std::optional<Blocks>& given = contents.blocks) {
    first_bags = make_array(given->first_bags.size(), ROWPOOL_INT64);
    output_offsets = make_array(given->output_offsets.size(), ROWPOOL_INT64);
    blocks = {sizeof(blocks),
              contents.num_bags(),
              given->parts,
              first_bags.data<int64_t>(),
              output_offsets.data<int64_t>(),
              given->output_size};
    batch.blocks = &blocks;
  }
  load(contents);

  auto sizes = sized<rowpool_tables_sizes>();
  require_ok(rowpool_tables_query_sizes(tables.handle.get(), &batch, &sizes));
  const size_t for_lookup =
      is_quantized(output.dtype) ? sizes.int8_forward_workspace : sizes.forward_workspace;
  forward_workspace =
      make_garbage(tables.device, for_lookup + (layout.plans_in_forward ? sizes.plan_workspace : 0),
                   layout.workspace);
  plan_workspace = make_garbage(tables.device, sizes.plan_workspace);
  plan_buffer = make_garbage(tables.device, sizes.plan);
  forward_args = {sizeof(forward_args),
                  &batch,
                  tables.storage.data(),
                  tables.storage.size(),
                  output.buffer.data(),
                  output.stride_or_zero(),
                  output.dtype,
                  forward_workspace.data(),
                  forward_workspace.size(),
                  tables.faults.get(),
                  tables.remapping.data<int32_t>(),
                  tables.remapping.size(),
                  layout.plans_in_forward ? plan_buffer.data() : nullptr,
                  layout.plans_in_forward ? plan_buffer.size() : 0,
                  tables.host_or_null()};
  plan_args = {sizeof(plan_args),     &batch,
               plan_buffer.data(),    plan_buffer.size(),
               plan_workspace.data(), plan_workspace.size(),
               tables.faults.get()};
}

void Lookup::load(const Batch& contents) const {
  ids.write(encode_integers(batch.id_dtype, contents.ids));
  offsets.write(encode_integers(batch.offset_dtype, contents.offsets));
  weights.write(encode(ROWPOOL_FLOAT32, contents.weights));
  if (contents.blocks) {
    first_bags.write(encode_integers(ROWPOOL_INT64, contents.blocks->first_bags));
    output_offsets.write(encode_integers(ROWPOOL_INT64, contents.blocks->output_offsets));
  }
  if (!tables.layout.is_huge) output.write({});
  if (!contents.gradient.empty()) gradient.write(contents.gradient);
}

bool Lookup::still_holds(const Batch& contents) const {
  const Blocks given = contents.blocks.value_or(Blocks{});
  return first_bags.read() == encode_integers(ROWPOOL_INT64, given.first_bags) &&
         output_offsets.read() == encode_integers(ROWPOOL_INT64, given.output_offsets) &&
         ids.read() == encode_integers(batch.id_dtype, contents.ids) &&
         offsets.read() == encode_integers(batch.offset_dtype, contents.offsets) &&
         weights.read() == encode(ROWPOOL_FLOAT32, contents.weights) &&
         (contents.gradient.empty() ||
          encode(gradient.dtype, gradient.read()) == encode(gradient.dtype, contents.gradient));
}

rowpool_status Lookup::forward() const {
  return noted(rowpool_tables_forward(tables.handle.get(), &forward_args, stream));
}

rowpool_status Lookup::plan() const {
  return noted(rowpool_tables_plan(tables.handle.get(), &plan_args, stream));
}

rowpool_update_piece Lookup::piece() const {
  return {sizeof(rowpool_update_piece),
          &batch,
          plan_buffer.data(),
          plan_buffer.size(),
          gradient.buffer.data(),
          forward_args.output_stride,
          gradient.dtype,
          0};
}

Backward::Backward(const Tables& tables, const std::vector<const Lookup*>& lookups)
    : tables(tables) {
  for (const Lookup* lookup : lookups) {
    pieces.push_back(lookup->piece());
    num_ids += lookup->batch.num_ids;
  }
  size_t bytes = 0;
  require_ok(rowpool_tables_query_update_workspace(
      tables.handle.get(), static_cast<int64_t>(pieces.size()), num_ids, &bytes));
  workspace = make_garbage(tables.device, bytes);
}

Update::Update(const Tables& tables, const std::vector<const Lookup*>& lookups)
    : Backward(tables, lookups),
      args{sizeof(args),        pieces.data(),         static_cast<int64_t>(pieces.size()),
           &tables.optimizer,   tables.storage.data(), tables.storage.size(),
           workspace.data(),    workspace.size(),      tables.faults.get(),
           tables.max_gradient, tables.host_or_null()} {}

rowpool_status Update::run() const {
  return noted(rowpool_tables_update(tables.handle.get(), &args, tables.stream.get()));
}

Values forward(const Tables& tables, const Batch& batch) {
  const Lookup lookup(tables, batch);
  require_ok(lookup.forward());
  return lookup.output.read();
}

void train(const Tables& tables, const std::vector<Batch>& pieces) {
  std::deque<Lookup> lookups;
  std::vector<const Lookup*> planned;
  for (const Batch& batch : pieces) {
    planned.push_back(&lookups.emplace_back(tables, batch));
    require_ok(lookups.back().plan());
  }
  const Update update(tables, planned);
  require_ok(update.run());
  tables.device.wait();
}

}  // namespace conformance
