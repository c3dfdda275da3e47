#include "formats/zip_writer.h"

#include <zip.h>

#include <array>
#include <exception>

#include "base/error.h"
#include "base/progress.h"

namespace planish {
namespace {

constexpr uint16_t kFirstDosDate = 0x21;  // 1980-01-01

// Shows an OutputFile to libzip as an empty archive that it may replace.
struct ZipSink {
  OutputFile& file;
  Progress& progress;
  uint64_t position = 0;
  std::exception_ptr failure;  // must not pass through C

  int64_t write(const void* data, uint64_t length) {
    try {
      const uint64_t size_before = file.size();
      file.write_at(position, data, length);
      progress.advance(file.size() - size_before);
    } catch (...) {
      failure = std::current_exception();
      return -1;
    }
    position += length;
    return static_cast<int64_t>(length);
  }

  static zip_int64_t handle(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    ZipSink& sink = *static_cast<ZipSink*>(self);
    zip_error_t error{ZIP_ER_WRITE, 0, nullptr};
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_WRITE:
        return sink.write(data, length);
      case ZIP_SOURCE_SEEK_WRITE:
        sink.position = zip_source_seek_compute_offset(sink.position, sink.file.size(), data, length, &error);
        return static_cast<int64_t>(sink.position) < 0 ? -1 : 0;
      case ZIP_SOURCE_TELL_WRITE:
        return static_cast<int64_t>(sink.position);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error, data, length);
      default:
        return 0;
    }
  }
};

bool add_zip_entry(zip_t* archive, const ZipEntry& entry) {
  const std::array<zip_buffer_fragment_t, 2> fragments{
      {{reinterpret_cast<uint8_t*>(const_cast<char*>(entry.header.data())), entry.header.size()},
       {static_cast<uint8_t*>(entry.data.data()), entry.data.bytes()}}};
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), 0);
  const int64_t index = source ? zip_file_add(archive, entry.name.c_str(), source, ZIP_FL_ENC_UTF_8) : -1;
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstDosDate, 0) == 0;
}

}  // namespace

void write_zip(const Path& path, std::span<const ZipEntry> entries) {
  // libzip writes nothing for an empty archive, which is just the record that ends the directory.
  if (entries.empty()) return write_file(path, std::string("PK\5\6") + std::string(18, '\0'));

  uint64_t bytes = 0;
  for (const ZipEntry& entry : entries) bytes += entry.header.size() + entry.data.bytes();
  OutputFile file(path);
  file.require_space(bytes);
  Progress progress("writing " + path.string(), bytes, Progress::Unit::bytes);
  ZipSink sink{file, progress};
  zip_t* archive =
      zip_open_from_source(zip_source_function_create(ZipSink::handle, &sink, nullptr), ZIP_TRUNCATE, nullptr);
  PLANISH_CHECK(archive);
  bool added = true;
  for (const ZipEntry& entry : entries) added = added && add_zip_entry(archive, entry);
  if (added && zip_close(archive) == 0) return file.commit();
  const std::string cause = zip_strerror(archive);
  zip_discard(archive);
  if (sink.failure) std::rethrow_exception(sink.failure);
  fail("cannot write {}: {}. Check that the tensors' names are valid UTF-8.", path.string(), cause);
}

}  // namespace planish
