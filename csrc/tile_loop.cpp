#include "tile_loop.h"

#include <memory>

#include "tile_packing.h"
#include "tile_product.h"

namespace fastgssl {
namespace {

// Calls body(run) for the fewest about equal runs of at most `most` that cover [begin, end). All
// but the last are multiples of `unit`, as `most` is. An empty range is one empty run.
template <class Body>
void for_each_run(int64_t begin, int64_t end, int64_t most, int unit, const Body& body) {
  int64_t runs = std::max<int64_t>(1, ceil_div(end - begin, most));
  for (; runs > 0; --runs) {
    const int count = std::min(end - begin, round_up(ceil_div(end - begin, runs), unit));
    body(Run{begin, count});
    begin += count;
  }
}

// One thread's scratch memory, and its way through a task.
class Worker {
 public:
  explicit Worker(const TileLoop& loop)
      : loop_(loop),
        y_gradient_(loop.shape.symmetric ? loop.row_gradient : loop.column_gradient),
        width_(loop.shape.width),
        side_(loop.schedule.tile_side()),
        // An odd number of cache lines, to use all cache sets.
        stride_(round_up(std::min<int64_t>(side_, loop.shape.columns), 32) + 16),
        tile_size_((std::min<int64_t>(side_, loop.shape.rows) + kBlockRows) * stride_),
        may_pair_(kHasPairedProducts && loop.x.points.dtype == Dtype::kBFloat16 &&
                  loop.y.points.dtype == Dtype::kBFloat16 && loop.x.unit == 1),
        scratch_(kMostPacked + kStageSize + tile_size_ * (may_pair_ ? 2 : 1)),
        centre_(Buffer<float>::zeros(round_up(width_, kLanes))),
        rows_(loop.x, width_, centre_.data()),
        columns_(loop.y, width_, centre_.data()) {}

  template <class Step>
  void run(const Task& task, const Step& step) {
    constexpr int kUnit = 48;  // whole register blocks of rows, and whole vectors of columns
    paired_ = may_pair_;
    if (loop_.geometry == Geometry::kDifferences) choose_origin(task);
    const bool triangle = loop_.shape.symmetric && task.rows.begin == task.columns.begin;
    for_each_run(task.columns.begin, task.columns.end, side_, kUnit, [&](Run columns) {
      if (triangle) run_tile(task, columns, columns, true, step);
      const int64_t end = triangle ? columns.begin : task.rows.end;
      for_each_run(task.rows.begin, end, side_, kUnit, [&](Run rows) {
        if (rows.count > 0) run_tile(task, rows, columns, false, step);
      });
    });
  }

 private:
  bool paired() const { return kHasPairedProducts && paired_; }
  float* panels() const { return scratch_.data(); }
  float* stage() const { return panels() + kMostPacked; }
  float* scores() const { return stage() + kStageSize; }
  float* pairs() const { return scores() + tile_size_; }

  Block block(Run points, const Group& group, const Line& norms,
              const Copies<float>* gradient) const {
    float* const first = gradient && (*gradient)[0] ? (*gradient)[group.copy] : nullptr;
    return {points.begin, points.count, group.copy, &norms,
            first ? first + points.begin * width_ : nullptr};
  }

  template <class Step>
  void run_tile(const Task& task, Run rows, Run columns, bool diagonal, const Step& step) {
    const Tile tile{block(rows, task.rows, row_norms_, &loop_.row_gradient),
                    block(columns, task.columns, column_norms_, diagonal ? nullptr : &y_gradient_),
                    task.rows,
                    diagonal,
                    scores(),
                    stride_};
    if (within_one_set(tile)) return;
    rows_.select(rows, paired());
    columns_.select(columns, paired());
    if (loop_.geometry != Geometry::kUnscored) compute_scores(tile);
    interruptibly([&] { step(tile); });
    if (!tile.has_gradient()) return;
    if (paired() && loop_.x.exact_slopes) {
      rows_.select(rows, false);
      columns_.select(columns, false);
    }
    if (tile.rows.gradient) {
      add_gradient<false>(columns_.paired() ? pair_columns(tile) : tile.scores, columns_,
                          tile.rows);
    }
    if (tile.columns.gradient) {
      add_gradient<true>(rows_.paired() ? pair_rows(tile) : tile.scores, rows_, tile.columns);
    }
    if (loop_.geometry == Geometry::kDifferences) interruptibly([&] { subtract_own_points(tile); });
  }

  // Python's signal handlers must not run with denormals flushed.
  template <class Body>
  static void interruptibly(const Body& body) {
    check_interrupt();
    const FlushDenormals flush;
    body();
  }

  bool within_one_set(const Tile& tile) const {
    const int64_t size = loop_.shape.set_size, last = tile.columns.begin + tile.columns.count - 1;
    return loop_.shape.symmetric && size > 1 && tile.rows.begin / size == last / size;
  }

  // Calls body(depths, columns, b) for each piece of a product's B, which is still to be packed.
  template <class Body>
  void for_each_piece(int64_t depth, int64_t columns, int most_depth, const Body& body) const {
    for_each_run(0, depth, most_depth, 16, [&](Run depths) {
      const int most = kMostPacked / round_up(depths.count + 1 - (depths.count > 0), 4);
      for_each_run(0, columns, most / kPanel * kPanel, kPanel, [&](Run part) {
        interruptibly(
            [&] { body(depths, part, {panels(), depths.count, part.count, rows_.paired()}); });
      });
    });
  }

  void compute_scores(const Tile& tile) {
    const bool measured = loop_.geometry != Geometry::kProducts;
    const int height = tile.rows.count;
    if (measured) {
      std::fill_n(row_norms_.values, height, 0.0f);
      std::fill_n(column_norms_.values, tile.columns.count, 0.0f);
    }
    for_each_piece(
        rows_.depth(), tile.columns.count, kMostDepth, [&](Run depths, Run part, PackedPanels b) {
          columns_.write_columns(part, depths, b, stage(), measured ? &column_norms_ : nullptr);
          b.columns = round_up(b.columns, kLanes);
          for (int i = 0; i < height; i += kBlockRows) {
            rows_.write_rows({i, std::min(kBlockRows, height - i)}, depths, stage(),
                             measured && part.begin == 0 ? &row_norms_ : nullptr);
            multiply(Band<false>{stage(), kStageStride}, b,
                     {tile.row(i) + part.begin, stride_, kBlockRows, depths.begin > 0},
                     rows_.upcoming(i + kBlockRows, depths));
          }
        });
    if (measured) finish_norms(row_norms_, tile.rows), finish_norms(column_norms_, tile.columns);
    if (paired() && (loop_.x.scale || loop_.y.scale)) interruptibly([&] { scale_scores(tile); });
  }

  static void finish_norms(Line& norms, const Block& block) {
    for (int i = 0; i < block.count; ++i) norms[i] += norms[i] - norms[i];
    std::fill(norms.values + block.count, norms.values + block.padded(), kInfinity);
  }

  void scale_scores(const Tile& tile) const {
    for (int i = 0; i < tile.rows.count; ++i) {
      const float scale = rows_.scales[i];
      for (int j = 0; j < tile.columns.count; j += kLanes) {
        store(tile.row(i) + j, load(tile.row(i) + j) * (scale * columns_.scales.vector(j)));
      }
    }
  }

  // Adds P, or its transpose, times the other side's points to the gradient of `block`.
  template <bool Transposed>
  void add_gradient(const float* slopes, const BlockReader& others, const Block& block) const {
    for_each_piece(
        others.summed_count(), width_, Transposed ? kMostTransposedDepth : kMostDepth,
        [&](Run depths, Run part, PackedPanels b) {
          others.write_summed(depths, part, b);
          Band<Transposed> a{slopes, stride_};
          a.data += depths.begin * a.depth_step();
          for (int i = 0; i < block.count; i += kBlockRows, a.data += kBlockRows * a.row_step()) {
            const int height = std::min(kBlockRows, block.count - i);
            multiply(a, b, {block.gradient + i * width_ + part.begin, width_, height, true},
                     following(a, i, b.depth));
          }
        });
  }

  // The slopes that come after those of row `i`. A small tile is in the level-2 cache already.
  template <bool Transposed>
  Upcoming following(Band<Transposed> a, int i, int depth) const {
    if (tile_size_ <= 2 * kMostPacked) return {};
    if (!Transposed) return {a.data + kBlockRows * stride_, 4 * stride_, 64, depth / 16};
    // A cache line serves over two bands, so each fetches the next line of half of the rows.
    const int half = depth / 2;
    return {a.data + i / kBlockRows % 2 * half * stride_ + 24, 4 * stride_, 24 * stride_,
            (half + 5) / 6};
  }

  // P in bfloat16, paired as the columns are stacked. It takes their scales, which they lack.
  const float* pair_columns(const Tile& tile) const {
    const FlushDenormals flush;
    const int half = columns_.summed_count(), count = tile.columns.count;
    for (int i = 0; i < tile.rows.count; ++i) {
      const auto scaled = [&](int j) {
        return load_within(tile.row(i), j, count) * load_within(columns_.scales.values, j, count);
      };
      for (int j = 0; j < half; j += kLanes) {
        store(&pairs()[i * stride_ + j], (Floats)round_to_pairs(scaled(j), scaled(j + half)));
      }
    }
    return pairs();
  }

  const float* pair_rows(const Tile& tile) const {
    const FlushDenormals flush;
    const int half = rows_.summed_count(), padded = tile.columns.padded();
    for (int i = 0; i < half; ++i) {
      for (int j = 0; j < padded; j += kLanes) {
        const auto scaled = [&](int row) {
          return row < tile.rows.count ? load(tile.row(row) + j) * rows_.scales[row] : Floats{};
        };
        store(&pairs()[i * stride_ + j], (Floats)round_to_pairs(scaled(i), scaled(i + half)));
      }
    }
    return pairs();
  }

  // The products add P[i, j] y[j], and this the matching -P[i, j] x[i]. The two nearly cancel, so
  // both must see P rounded alike.
  void subtract_own_points(const Tile& tile) const {
    Line row_sums, column_sums = tile.columns.filled(0);
    const int padded = tile.columns.padded(), height = round_up(tile.rows.count, kBlockRows);
    for (int i = tile.rows.count; i < height; ++i) std::fill_n(tile.row(i), padded, 0.0f);
    for (int i = 0; i < height; i += kBlockRows) {
      Floats across[kBlockRows] = {};
      for (int j = 0; j < padded; j += kLanes) {
        Floats down = {};
#pragma GCC unroll 6
        for (int r = 0; r < kBlockRows; ++r) {
          Floats slopes = load(tile.row(i + r) + j);
          if (rows_.paired()) slopes = (Floats)round_to_pairs(Floats{}, slopes);
          across[r] += slopes;
          down += slopes;
        }
        column_sums.add(j, down);
      }
      for (int r = 0; r < kBlockRows; ++r) row_sums[i + r] = sum_lanes(across[r]);
    }
    visit(loop_.x.points, [&](auto* x) { subtract_multiples(x, tile.rows, row_sums); });
    visit(loop_.y.points, [&](auto* y) { subtract_multiples(y, tile.columns, column_sums); });
  }

  template <class T>
  void subtract_multiples(const T* points, const Block& block, const Line& factors) const {
    const int64_t width = width_;
    const float* const centre = centre_.data();
    for (int i = 0; block.gradient && i < block.count; ++i) {
      const T* point = points + (block.begin + i) * width;
      const Floats factor = splat(-factors[i]), unit = splat(loop_.x.unit);
      add_to_row(block.gradient + i * width, width, [&](int64_t k, auto... count) {
        return factor * ((load(point + k, count...) - load(centre + k)) * unit);
      });
    }
  }

  // Distances lose digits with the points' distance from the origin, so a task moves it to the
  // mean of a sample of its points, unless that is small beside them. bfloat16 has digits to
  // spare and puts up with more, because moved points can no longer be paired.
  void choose_origin(const Task& task) {
    const FlushDenormals flush;
    const int sample = std::min<int64_t>(16, std::max(task.rows.size(), task.columns.size()));
    const float weight = 0.5f / sample, unit = loop_.x.unit;
    float* const centre = centre_.data();
    std::fill_n(centre, centre_.size(), 0.0f);
    Floats squares = {}, centre_squares = {};
    const auto add_sample = [&](auto* points, const Group& group) {
      for (int s = 0; s < sample; ++s) {
        const auto* point = points + (group.begin + group.size() * s / sample) * width_;
        for (int64_t k = 0; k < width_; k += kLanes) {
          Floats values = load_within(point, k, width_);
          values = abs(values) < kInfinity ? values : Floats{};
          squares = multiply_add(values * unit, values * unit, squares);
          store(centre + k, load(centre + k) + values * weight);
        }
      }
    };
    visit(loop_.x.points, [&](auto* x) { add_sample(x, task.rows); });
    visit(loop_.y.points, [&](auto* y) { add_sample(y, task.columns); });
    for (int64_t k = 0; k < width_; k += kLanes) {
      const Floats values = load(centre + k) * unit;
      centre_squares = multiply_add(values, values, centre_squares);
    }
    const float share = sum_lanes(centre_squares) / (weight * sum_lanes(squares));
    paired_ = may_pair_ && share < 0.9f;
    if (paired_ || share < 0.125f) std::fill_n(centre, centre_.size(), 0.0f);
  }

  const TileLoop& loop_;
  const Copies<float>& y_gradient_;
  const int64_t width_;
  const int side_, stride_, tile_size_;
  const bool may_pair_;
  bool paired_ = false;
  const Buffer<float> scratch_, centre_;
  BlockReader rows_, columns_;
  Line row_norms_, column_norms_;
};

Shape with_dtype(Shape shape, Dtype dtype) {
  shape.dtype = dtype;
  return shape;
}

}  // namespace

// A tile, its copy in bfloat16 pairs, and the packed operands.
int64_t scratch_bytes(int64_t side) {
  return thread_count() * (4 * (side + 6) * (side + 16) * (kHasPairedProducts ? 2 : 1) + 220'000);
}

// Larger tiles repay their packing better, but leave the level-2 cache. That costs the step more
// than it saves, unless the products are long. A tile on a diagonal is computed whole, so a
// triangle needs many to a side.
int choose_tile_side(const Shape& shape) {
  int side = shape.width <= 384 ? 2 * kLeastTile : kTile;
  const auto is_too_large = [&] {
    return scratch_bytes(side) > memory_room() / 4 || (shape.symmetric && 12 * side > shape.rows);
  };
  while (side > kLeastTile && is_too_large()) side -= kLeastTile;
  return side;
}

int64_t bytes_worth_keeping(const Shape&) { return INT64_MAX; }

TileLoop::TileLoop(const Side& x, const Side& y, const Shape& shape, Geometry geometry)
    : x(x),
      y(shape.symmetric ? x : y),
      shape(with_dtype(shape, x.points.dtype)),
      geometry(geometry),
      schedule(this->shape),
      row_gradient(x.gradient, shape.batch * shape.rows * shape.width, schedule.row_copies()),
      column_gradient(shape.symmetric ? nullptr : y.gradient,
                      shape.batch * shape.columns * shape.width, schedule.column_copies()) {}

void TileLoop::merge_gradients() const {
  for (const Copies<float>* gradient : {&row_gradient, &column_gradient}) {
    gradient->merge();
    float* const sums = (*gradient)[0];
    for (int64_t i = 0; x.unit != 1 && i < gradient->size(); ++i) sums[i] *= x.unit;
  }
}

void TileLoop::visit_tiles(void (*call)(const void*, const Tile&), const void* step) const {
  const auto workers = std::make_unique<std::unique_ptr<Worker>[]>(thread_count());
  schedule.run([&](const Task& task, int index) {
    if (!workers[index]) workers[index] = std::make_unique<Worker>(*this);
    workers[index]->run(task, [&](const Tile& tile) { call(step, tile); });
  });
}

}  // namespace fastgssl
