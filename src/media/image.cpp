#include "media/image.h"

#include "base/error.h"

#if PLANISH_WITH_MEDIA
#include <png.h>
#include <turbojpeg.h>

namespace planish {
namespace {

constexpr uint64_t kMaxImageBytes = 1'000'000'000;

Tensor blank_image(int64_t height, int64_t width, int64_t channels) {
  if (height < 1 || width < 1 || height * width > kMaxImagePixels)
    fail("it is {} by {}, and planish reads from 1 to {} pixels", width, height, kMaxImagePixels);
  return {DType::u8, {height, width, channels}};
}

Tensor decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status != 0) fail("{}", tjGetErrorStr2(decoder.get()));
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  int width = 0, height = 0, sampling = 0, colours = 0;
  check(tjDecompressHeader3(decoder.get(), data, bytes.size(), &width, &height, &sampling, &colours));
  Tensor image = blank_image(height, width, 3);
  check(tjDecompress2(decoder.get(), data, bytes.size(), image.values<uint8_t>().data(), width, 0, height, TJPF_RGB,
                      TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS));
  return image;
}

// libpng would convert the pixels from that gamma to sRGB's. The chunk comes before the pixels, if at all.
void drop_png_gamma(std::string& bytes) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFrameBytes = 12;  // a chunk's length, name and checksum
  for (size_t at = kSignatureBytes; at + kFrameBytes <= bytes.size() && bytes.compare(at + 4, 4, "IDAT") != 0;) {
    const size_t length = kFrameBytes + png_get_uint_32(reinterpret_cast<png_const_bytep>(&bytes[at]));
    if (bytes.compare(at + 4, 4, "gAMA") == 0) return void(bytes.erase(at, length));
    at += length;
  }
}

Tensor decode_png(std::string bytes) {
  drop_png_gamma(bytes);
  png_image png{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&png, png_image_free);
  if (!png_image_begin_read_from_memory(&png, bytes.data(), bytes.size())) fail("{}", png.message);
  png.format = PNG_FORMAT_RGBA;  // without the alpha channel, libpng would blend
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  const Tensor rgba = blank_image(png.height, png.width, 4);
  if (!png_image_finish_read(&png, nullptr, rgba.data(), 0, nullptr)) fail("{}", png.message);
  Tensor image = blank_image(png.height, png.width, 3);
  for (int64_t pixel = 0; pixel < image.size() / 3; ++pixel)
    std::copy_n(static_cast<uint8_t*>(rgba.data()) + 4 * pixel, 3, static_cast<uint8_t*>(image.data()) + 3 * pixel);
  return image;
}

}  // namespace

Tensor read_image(const Path& path) {
  std::string bytes = read_file(path, kMaxImageBytes);
  try {
    return bytes.starts_with("\x89PNG") ? decode_png(std::move(bytes)) : decode_jpeg(bytes);
  } catch (const Error& error) {
    fail("cannot read the image {}: {}. Save it again as an RGB JPEG or PNG, or move it away.", path.string(),
         error.what());
  }
}

}  // namespace planish

#else

planish::Tensor planish::read_image(const Path& path) {
  fail("cannot read {}: this build has no image decoders. Give an .npz file of tensors.", path.string());
}

#endif
