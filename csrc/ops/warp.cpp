// The ops that rotate, shear, shift and tilt. Each makes a map for pixels/warp.h.
#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/op.h"
#include "pixels/warp.h"

namespace fastload {
namespace {

constexpr double kRadiansPerDegree = kPi / 180;
// Torchvision gives a shift as a float32 fraction, so whole pixels may come out just short.
constexpr double kFloatSlack = 1 + 2e-7;

struct Point {
  double x, y;
};

Sampling sampling_of(const OpSpec& spec, const char* key) {
  return spec.choice<Sampling>(key, {{"nearest", Sampling::kNearest},
                                     {"bilinear", Sampling::kBilinear},
                                     {"bicubic", Sampling::kBicubic},
                                     {"tensor-nearest", Sampling::kTensorNearest},
                                     {"tensor-bilinear", Sampling::kTensorBilinear},
                                     {"tensor-bilinear-filled", Sampling::kTensorBilinearFilled}});
}

// Applies a map with an op's fill and sampling. Given two samplings, it draws one for each image.
class Warper {
 public:
  explicit Warper(const OpSpec& spec) : fill_(spec.pixel("fill")) {
    samplings_.push_back(sampling_of(spec, "sampling"));
    if (spec.words.count("or_sampling")) samplings_.push_back(sampling_of(spec, "or_sampling"));
    if (spec.numbers.count("centre"))
      centre_ = {spec.number("centre", 0), spec.number("centre", 1)};
  }

  bool has_own_centre() const { return centre_.has_value(); }
  Point centre(Size size) const {
    return centre_.value_or(Point{size.width / 2.0, size.height / 2.0});
  }

  void operator()(Canvas& canvas, Rng& rng, const Affine& map, Size size) const {
    Edit edit{Edit::kWarp};
    edit.sampling = samplings_[rng.below(static_cast<int>(samplings_.size()))];
    edit.size = size;
    edit.map = map;
    edit.fill = fill_;
    canvas.apply(edit);
  }

 private:
  uint32_t fill_;
  std::vector<Sampling> samplings_;
  std::optional<Point> centre_;
};

// Makes a map without an offset act about `centre`, and then move the image by `shift`.
Affine about(Affine map, Point centre, Point shift = {0, 0}) {
  const double x = -centre.x - shift.x, y = -centre.y - shift.y;
  return {map.xx, map.xy, map.x_of(x, y) + centre.x, map.yx, map.yy, map.y_of(x, y) + centre.y};
}

// The whole pixels that the mapped corners span.
Size bounds(const Affine& map, Size size) {
  const auto span = [&](auto of) {
    const double width = size.width, height = size.height;
    const auto [low, high] =
        std::minmax({of(0, 0), of(width, 0), of(0, height), of(width, height)});
    const double pixels = std::ceil(high) - std::floor(low);
    if (!(pixels >= 1 && pixels < 1e9)) throw Refusal("the rotated image has no usable size");
    return static_cast<int>(pixels);
  };
  return {span([&](double x, double y) { return map.x_of(x, y); }),
          span([&](double x, double y) { return map.y_of(x, y); })};
}

// Pillow's rounding of a sine, which makes quarter turns exact.
double to_15_places(double value) {
  const double guess = std::nearbyint(value * 1e15);
  // The product was itself rounded, perhaps onto a half.
  return (guess + std::nearbyint(std::fma(value, 1e15, -guess))) / 1e15;
}

// Anticlockwise, in degrees.
FASTLOAD_OP(rotate) {
  const bool expands = spec.integer("expand");
  return [=, angle = magnitude_of(spec), warper = Warper(spec)](Canvas& canvas, Rng& rng) {
    double degrees = std::fmod(angle(rng), 360);
    if (degrees < 0) degrees += 360;
    const double cosine = to_15_places(std::cos(degrees * kRadiansPerDegree));
    const double sine = to_15_places(std::sin(degrees * kRadiansPerDegree));
    const Size before = canvas.size();
    Affine map = about({cosine, -sine, 0, sine, cosine, 0}, warper.centre(before));
    Size after = before;
    if (expands) {
      const bool only_turns = !warper.has_own_centre() && (degrees == 90 || degrees == 270);
      after = only_turns ? Size{before.height, before.width} : bounds(map, before);
      const double x = (before.width - after.width) / 2.0, y = (before.height - after.height) / 2.0;
      map = {map.xx, map.xy, map.x_of(x, y), map.yx, map.yy, map.y_of(x, y)};
    }
    warper(canvas, rng, map, after);
  };
}

// By a slope, about the top left corner.
FASTLOAD_OP(shear) {
  const bool is_vertical = spec.word("axis") == "y";
  return [=, slope = magnitude_of(spec), warper = Warper(spec)](Canvas& canvas, Rng& rng) {
    Affine map;
    (is_vertical ? map.yx : map.xy) = slope(rng);
    warper(canvas, rng, map, canvas.size());
  };
}

// Up or to the left, by pixels or by a fraction of the side.
FASTLOAD_OP(shift) {
  const bool is_vertical = spec.word("axis") == "y";
  const bool is_share = spec.integer("is_share"), whole_pixels = spec.integer("whole_pixels");
  return [=, magnitude = magnitude_of(spec), warper = Warper(spec)](Canvas& canvas, Rng& rng) {
    const Size size = canvas.size();
    const double pixels = magnitude(rng) * (!is_share ? 1 : is_vertical ? size.height : size.width);
    Affine map;
    (is_vertical ? map.y0 : map.x0) = whole_pixels ? std::trunc(pixels * kFloatSlack) : pixels;
    warper(canvas, rng, map, size);
  };
}

FASTLOAD_OP(random_affine) {
  const Range degrees = spec.range("degrees"), scale = spec.range("scale");
  const Range shear_x = spec.range("shear_x"), shear_y = spec.range("shear_y");
  // The two APIs order the same sums differently, which shows where a sample is a whole level.
  const bool is_v2 = spec.numbers.count("is_v2") && spec.integer("is_v2");
  const Point reach{spec.number("translate", 0), spec.number("translate", 1)};
  return [=, warper = Warper(spec)](Canvas& canvas, Rng& rng) {
    const Size size = canvas.size();
    const double turn = degrees(rng) * kRadiansPerDegree, zoom = scale(rng);
    const double slope = std::tan(shear_x(rng) * kRadiansPerDegree);
    const double tilt = shear_y(rng) * kRadiansPerDegree;
    const Point moved{std::nearbyint(rng.uniform(-reach.x, reach.x) * size.width),
                      std::nearbyint(rng.uniform(-reach.y, reach.y) * size.height)};
    // The inverse of two shears and a rotation, whose determinant is one.
    const double cosine = std::cos(turn - tilt), sine = std::sin(turn - tilt);
    const double lean = std::cos(tilt);
    const auto sheared = [&](double value) {
      return is_v2 ? value / lean * slope : value * slope / lean;
    };
    Affine map{(std::cos(turn) - sheared(sine)) / zoom,
               (std::sin(turn) + sheared(cosine)) / zoom,
               0,
               -sine / lean / zoom,
               cosine / lean / zoom,
               0};
    const Point centre = warper.centre(size);
    if (is_v2) {
      const double x = centre.x + moved.x, y = centre.y + moved.y;
      map.x0 = centre.x - map.xx * x - map.xy * y;
      map.y0 = centre.y - map.yx * x - map.yy * y;
    } else {
      map = about(map, centre, moved);
    }
    warper(canvas, rng, map, size);
  };
}

// Pillow's transform(), by a `matrix` that the user's code has drawn.
template <class Map, class Warp>
Op by_given_map(const OpSpec& spec, Map map, Warp warp_by) {
  const Size size{spec.integer("width"), spec.integer("height")};
  const Sampling sampling = sampling_of(spec, "sampling");
  if (size.width < 1 || size.height < 1 || sampling > Sampling::kBicubic) {
    throw std::invalid_argument(spec.name + " needs a size, and one of Pillow's samplings");
  }
  return [=, fill = spec.pixel("fill")](Canvas& canvas, Rng&) {
    const View source = canvas.pixels(), target = canvas.spare(size);
    warp_by(source, target, map, sampling, fill, canvas.scratch);
    canvas.adopt(target);
  };
}

Affine affine_part(const OpSpec& spec) {
  const auto at = [&](size_t position) { return spec.number("matrix", position); };
  return {at(0), at(1), at(2), at(3), at(4), at(5)};
}

FASTLOAD_OP(affine) { return by_given_map(spec, affine_part(spec), warp); }

FASTLOAD_OP(perspective) {
  const Perspective map{affine_part(spec), spec.number("matrix", 6), spec.number("matrix", 7)};
  return by_given_map(spec, map, warp_perspective);
}

}  // namespace
}  // namespace fastload
