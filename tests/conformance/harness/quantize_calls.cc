#include "conformance/harness/quantize_calls.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

std::string describe(const Tables& tables, int64_t table) {
  const rowpool_table& shape = tables.shapes[table];
  std::ostringstream text;
  text << "table " << table << ": " << shape.rows << 'x' << shape.dim << ' ' << name_of(shape.dtype)
       << " at byte " << shape.storage_offset << ", row stride " << shape.row_stride;
  return text.str();
}

// For each row that is replaced, the last position that names it.
std::map<int64_t, int64_t> sources_of(const Table& table, const NewRows& rows, Faults& faults) {
  std::map<int64_t, int64_t> sources;
  for (int64_t row = 0; !rows.ids && row < table.rows; ++row) sources[row] = row;
  int64_t position = 0;
  for (const int64_t id : rows.ids.value_or(Integers{})) {
    const Target target = target_of(table, id, /*repairs=*/false);
    add_id_faults(faults, ROWPOOL_OPERATOR_QUANTIZE, target, 0, position, id);
    if (target.row >= 0) sources[target.row] = position;
    ++position;
  }
  return sources;
}

void check_stored_bytes(const Tables& tables, int64_t table, const NewRows& rows) {
  const Table& shape = tables.model.tables[table];
  const Quantization call(tables, table, rows);
  const Values values = call.read_values();
  const Bytes before = tables.storage.read();
  Bytes expected = before;
  Faults faults;
  Integers zeroed;
  for (const auto [row, position] : sources_of(shape, rows, faults)) {
    const auto first = values.begin() + (position * shape.dim);
    const std::optional<Bytes> stored =
        quantize_row(shape, {first, first + shape.dim}, rows.recipe);
    if (stored) {
      std::copy(stored->begin(), stored->end(), &expected[tables.row_at(table, row)]);
      continue;
    }
    const rowpool_fault_kind kind =
        all_finite({first, first + shape.dim}) ? ROWPOOL_FAULT_RANGE : ROWPOOL_FAULT_NOT_FINITE;
    faults.push_back({0, 0, ROWPOOL_OPERATOR_QUANTIZE, kind, 0, position, 0, {}});
    if (!rows.ids) zeroed.push_back(row);
  }

  ASSERT_TRUE(reports_one_of(tables, faults, call.run()));
  EXPECT_TRUE(same_bits(call.read_values(), values)) << "the values were rewritten";
  const Bytes after = tables.storage.read();
  if (tables.device.is_cpu() && !faults.empty()) {
    EXPECT_TRUE(same_bytes(after, before)) << "after a refusal";
    return;
  }
  for (const int64_t row : zeroed) {
    EXPECT_EQ(tables.read_rows(table, row, 1), Values(shape.dim, 0)) << "in row " << row;
    const int64_t at = tables.row_at(table, row);
    std::copy_n(&after[at], row_bytes(shape), &expected[at]);  // Any bytes that read so will do.
  }
  EXPECT_TRUE(same_bytes(after, expected)) << " in the storage";
}

}  // namespace

Quantization::Quantization(const Tables& tables, int64_t table, const NewRows& rows)
    : tables(tables),
      count(static_cast<int64_t>(rows.values.size()) / tables.shapes[table].dim),
      dim(tables.shapes[table].dim),
      strides(rows.strides.value_or(std::array<int64_t, 2>{dim, 1})) {
  const Layout& layout = tables.layout;
  const int64_t each = bytes_of(rows.dtype);
  values = Buffer(tables.device, count == 0 ? 0 : (place_of((count * dim) - 1) + 1) * each,
                  layout.matrix_shift * each);
  if (rows.ids) {
    const int64_t id_bytes = bytes_of(layout.id_dtype);
    ids = Buffer(tables.device, count * id_bytes, layout.batch_shift * id_bytes);
    size_t bytes = 0;
    require_ok(rowpool_quantize_query_workspace(tables.context.get(), &tables.shapes[table], count,
                                                &bytes));
    workspace = make_garbage(tables.device, bytes);
  }
  args = {sizeof(args),
          &tables.shapes[table],
          tables.storage.data(),
          tables.storage.size(),
          values.data(),
          count,
          rows.strides ? strides.data() : nullptr,
          rows.dtype,
          rows.recipe,
          ids.data(),
          rows.ids ? layout.id_dtype : 0,
          tables.remapping.data<int32_t>(),
          tables.remapping.size(),
          workspace.data(),
          workspace.size(),
          tables.faults.get()};
  load(rows);
}

int64_t Quantization::place_of(int64_t element) const {
  return (element / dim * strides[0]) + (element % dim * strides[1]);
}

void Quantization::load(const NewRows& rows) const {
  Values image(values.size() / bytes_of(rows.dtype), kNan);
  for (int64_t at = 0; at < count * dim; ++at) image[place_of(at)] = rows.values[at];
  values.write(encode(rows.dtype, image));
  if (rows.ids) ids.write(encode_integers(args.id_dtype, *rows.ids));
}

Values Quantization::read_values() const {
  const Values image = decode(args.value_dtype, values.read());
  Values dense(count * dim);
  for (int64_t at = 0; at < count * dim; ++at) dense[at] = image[place_of(at)];
  return dense;
}

rowpool_status Quantization::run() const {
  return noted(rowpool_quantize(tables.context.get(), &args, tables.stream.get()));
}

rowpool_status dequantize(const Tables& tables, int64_t table, const Matrix& output) {
  const rowpool_dequantize_args args{
      sizeof(args),         &tables.shapes[table],   tables.storage.data(), tables.storage.size(),
      output.buffer.data(), output.stride_or_zero(), output.dtype,          0};
  return noted(rowpool_dequantize(tables.context.get(), &args, tables.stream.get()));
}

void check_quantize(const Tables& tables, int64_t table, const NewRows& rows) {
  using testing::PrintToString;
  check_problem(describe(tables, table) + "; " + name_of(rows.dtype) + " values, strides " +
                    PrintToString(rows.strides) + "; recipe " + std::to_string(rows.recipe) +
                    "; ids " + PrintToString(rows.ids),
                [&] { check_stored_bytes(tables, table, rows); });
}

void check_dequantize(const Tables& tables) {
  const Layout& layout = tables.layout;
  const Parameters stored = tables.read();
  for (int64_t table = 0; table < tables.options.num_tables; ++table) {
    check_problem(describe(tables, table), [&] {
      const Table& shape = tables.model.tables[table];
      const Matrix output(tables.device, {shape.rows, shape.dim, layout.output_dtype},
                          layout.matrix_shift, layout.matrix_gap, /*is_huge=*/false);
      require_ok(dequantize(tables, table, output));
      Estimates expected;
      for (int64_t at = 0; at < shape.rows * shape.dim; ++at) {
        expected.push_back(
            copy_of(shape.dtype, stored.tables[table][at], stored.biases[table][at / shape.dim]));
      }
      EXPECT_TRUE(is_rounded(output.read(), expected, shape.dim, output.dtype));
    });
  }
}

}  // namespace conformance
