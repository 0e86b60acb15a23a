// The ops that change colours or sharpness. Each draws its magnitude, and leaves an edit to the
// canvas.
#include "ops/op.h"

namespace fastload {
namespace {

Library library_of(const OpSpec& spec) {
  return spec.choice<Library>("library", {{"pillow", Library::kPillow},
                                          {"tensor-v1", Library::kTensorV1},
                                          {"tensor-v2", Library::kTensorV2}});
}

Op always(Edit edit) {
  return [=](Canvas& canvas, Rng&) { canvas.apply(edit); };
}

Op by_magnitude(const OpSpec& spec, Edit edit) {
  return [=, magnitude = magnitude_of(spec)](Canvas& canvas, Rng& rng) {
    Edit drawn = edit;
    drawn.amount = magnitude(rng);
    if (!drawn.is_in_place()) drawn.size = canvas.size();
    canvas.apply(drawn);
  };
}

FASTLOAD_OP(grey) { return always({Edit::kGrey, library_of(spec)}); }
FASTLOAD_OP(autocontrast) { return always({Edit::kAutocontrast, library_of(spec)}); }
FASTLOAD_OP(equalize) { return always({Edit::kEqualize}); }

FASTLOAD_OP(brightness) { return by_magnitude(spec, {Edit::kBrightness}); }
FASTLOAD_OP(saturation) { return by_magnitude(spec, {Edit::kSaturation, library_of(spec)}); }
FASTLOAD_OP(hue) { return by_magnitude(spec, {Edit::kHue, library_of(spec)}); }
FASTLOAD_OP(sharpness) { return by_magnitude(spec, {Edit::kSharpness, library_of(spec)}); }
FASTLOAD_OP(posterize) { return by_magnitude(spec, {Edit::kPosterize}); }
FASTLOAD_OP(solarize) { return by_magnitude(spec, {Edit::kSolarize}); }
FASTLOAD_OP(solarize_add) { return by_magnitude(spec, {Edit::kSolarizeAdd}); }
FASTLOAD_OP(box_blur) { return by_magnitude(spec, {Edit::kBoxBlur}); }

FASTLOAD_OP(contrast) {
  Edit edit{Edit::kContrast, library_of(spec)};
  edit.is_grey = spec.integer("channels") == 1;
  return by_magnitude(spec, edit);
}

FASTLOAD_OP(blur) {
  Edit edit{Edit::kBlur};
  edit.size = {spec.integer("kernel", 0), spec.integer("kernel", 1)};
  return by_magnitude(spec, edit);
}

}  // namespace
}  // namespace fastload
