// The floor: libjpeg-turbo decoding RandomResizedCrop's boxes from memory, and doing nothing else.
//
//   c++ -std=c++17 -O2 -pthread decode_floor.cpp -ljpeg -o decode_floor
//   find images -name '*.JPEG' | ./decode_floor THREADS SECONDS
//
// It prints one line of JSON. A file that libjpeg cannot turn into RGB ends the program.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

// After <cstdio>, which it needs and does not include.
#include <jpeglib.h>

namespace {

using Seconds = std::chrono::duration<double>;

struct Box {
  int left, top, width, height;
};

// A cache line each, so that counting does not slow the scaling.
struct alignas(128) Tally {
  std::atomic<long> images{0};
  double area = 0;
};

// torchvision's RandomResizedCrop.get_params at its defaults.
Box draw_box(int width, int height, std::mt19937& rng) {
  constexpr double kWidest = 4.0 / 3.0;
  std::uniform_real_distribution<> share(0.08, 1.0);
  std::uniform_real_distribution<> log_ratio(-std::log(kWidest), std::log(kWidest));
  const auto rounded = [](double value) { return static_cast<int>(std::lround(value)); };
  const auto up_to = [&](int most) { return std::uniform_int_distribution<>(0, most)(rng); };
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = share(rng) * width * height, ratio = std::exp(log_ratio(rng));
    const int w = rounded(std::sqrt(area * ratio)), h = rounded(std::sqrt(area / ratio));
    if (0 < w && w <= width && 0 < h && h <= height) {
      return {up_to(width - w), up_to(height - h), w, h};
    }
  }
  const int w = std::min(width, rounded(height * kWidest));
  const int h = std::min(height, rounded(width * kWidest));
  return {(width - w) / 2, (height - h) / 2, w, h};
}

void decode_until(const std::atomic<bool>& stop, const std::vector<std::string>& files,
                  Tally& tally) {
  std::mt19937 rng(std::random_device{}());
  std::vector<JSAMPLE> pixels;
  std::vector<JSAMPROW> rows;
  jpeg_error_mgr errors;
  jpeg_decompress_struct jpeg;
  jpeg.err = jpeg_std_error(&errors);
  errors.emit_message = [](j_common_ptr, int) {};
  jpeg_create_decompress(&jpeg);
  while (!stop) {
    const std::string& file = files[rng() % files.size()];
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&jpeg, TRUE);
    jpeg.out_color_space = JCS_RGB;
    const Box box = draw_box(jpeg.image_width, jpeg.image_height, rng);
    jpeg_start_decompress(&jpeg);
    JDIMENSION left = box.left, width = box.width;
    jpeg_crop_scanline(&jpeg, &left, &width);
    const size_t stride = size_t{3} * width;
    pixels.resize(std::max(pixels.size(), stride * box.height));
    rows.resize(box.height);
    for (int y = 0; y < box.height; ++y) rows[y] = &pixels[y * stride];
    if (box.top) jpeg_skip_scanlines(&jpeg, box.top);
    for (int y = 0; y < box.height;) y += jpeg_read_scanlines(&jpeg, &rows[y], box.height - y);
    tally.area += 1.0 * box.width * box.height / jpeg.image_width / jpeg.image_height;
    ++tally.images;
    jpeg_abort_decompress(&jpeg);
  }
  jpeg_destroy_decompress(&jpeg);
}

std::vector<std::string> read_listed_files() {
  std::vector<std::string> files;
  for (std::string path; std::getline(std::cin, path);) {
    std::ostringstream bytes;
    if (!(bytes << std::ifstream(path, std::ios::binary).rdbuf())) {
      std::cerr << "cannot read " << path << "\n";
      std::exit(1);
    }
    files.push_back(bytes.str());
  }
  return files;
}

long images_so_far(const std::vector<Tally>& tallies) {
  long images = 0;
  for (const Tally& tally : tallies) images += tally.images;
  return images;
}

}  // namespace

int main(int argc, char** argv) {
  const int thread_count = argc == 3 ? std::atoi(argv[1]) : 0;
  const auto files = thread_count > 0 ? read_listed_files() : std::vector<std::string>{};
  if (files.empty()) {
    std::cerr << "usage: decode_floor THREADS SECONDS < list of JPEG files\n";
    return 2;
  }
  std::atomic<bool> stop{false};
  std::vector<Tally> tallies(thread_count);
  std::vector<std::thread> threads;
  for (Tally& tally : tallies) {
    threads.emplace_back(decode_until, std::cref(stop), std::cref(files), std::ref(tally));
  }
  std::this_thread::sleep_for(Seconds(0.1));  // Until the threads have spread over the cores.

  const auto began = std::chrono::steady_clock::now();
  const std::clock_t cpu_began = std::clock();
  const long untimed = images_so_far(tallies);
  std::this_thread::sleep_for(Seconds(std::atof(argv[2])));
  const long images = std::max(images_so_far(tallies) - untimed, 1L);
  const double cpu_seconds = 1.0 * (std::clock() - cpu_began) / CLOCKS_PER_SEC;
  const Seconds elapsed = std::chrono::steady_clock::now() - began;

  stop = true;
  for (std::thread& thread : threads) thread.join();
  double area = 0;
  for (const Tally& tally : tallies) area += tally.area;
  constexpr int kVersion = LIBJPEG_TURBO_VERSION_NUMBER;
  std::printf(
      "{\"images_per_second\": %.1f, \"cpu_ms_per_image\": %.4f, \"mean_area\": %.3f, "
      "\"version\": \"%d.%d.%d\"}\n",
      images / elapsed.count(), 1000 * cpu_seconds / images,
      area / std::max(images_so_far(tallies), 1L), kVersion / 1000000, kVersion / 1000 % 1000,
      kVersion % 1000);
}
