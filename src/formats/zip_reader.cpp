#include "formats/zip_reader.h"

#include <zip.h>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"
#include "formats/byte_reader.h"

namespace planish {

using ZipStream = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

ZipArchive::ZipArchive(const Path& path)
    : path_(path),
      file_(std::make_shared<MappedFile>(path)),
      source_(zip_source_buffer_create(file_->bytes().data(), file_->bytes().size(), 0, nullptr), zip_source_free),
      archive_(zip_open_from_source(source_.get(), ZIP_RDONLY, nullptr), zip_discard),
      limit_(memory_limit() / 2) {
  check(archive_ != nullptr);
  zip_source_keep(source_.get());  // the archive frees it too
}

void ZipArchive::check(bool is_sound) const {
  if (!is_sound) fail("{} is damaged or is no zip archive. Fetch or save it again.", path_.string());
}

size_t ZipArchive::size() const { return zip_get_num_entries(archive_.get(), 0); }

std::string ZipArchive::name(size_t index) const {
  const char* text = zip_get_name(archive_.get(), index, 0);
  check(text != nullptr);
  return text;
}

HeldBytes ZipArchive::unpack(size_t index) const {
  check_interrupt();
  zip_stat_t entry;
  check(zip_stat_index(archive_.get(), index, 0, &entry) == 0);
  if (entry.size > limit_ - unpacked_)
    fail("{} unpacks to more than {}, half of the memory. Give a part of it.", path_.string(), bytes_text(limit_));
  unpacked_ += entry.size;
  const ZipStream stream(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  // Untouched until it is filled. Reading past the end is what checks the CRC.
  const std::shared_ptr<char[]> bytes = std::make_unique_for_overwrite<char[]>(entry.size + 1);
  check(stream && zip_fread(stream.get(), bytes.get(), entry.size) == entry.size &&
        zip_fread(stream.get(), bytes.get() + entry.size, 1) == 0);
  return {{bytes.get(), entry.size}, bytes};
}

HeldBytes ZipArchive::map(size_t index) const {
  zip_stat_t entry;
  check(zip_stat_index(archive_.get(), index, 0, &entry) == 0);
  if (entry.comp_method != ZIP_CM_STORE || entry.size == 0) return unpack(index);
  // libzip does not say where an entry lies, but after reading its first byte the source stands at the second.
  const ZipStream stream(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  char first = 0;
  check(stream && zip_fread(stream.get(), &first, 1) == 1);
  const auto start = static_cast<uint64_t>(zip_source_tell(source_.get()) - 1);
  const std::string_view all = as_text(file_->bytes());
  check(start < all.size() && entry.size <= all.size() - start && all[start] == first);
  return {all.substr(start, entry.size), file_};
}

void for_each_zip_entry(const Path& path,
                        const std::function<void(const std::string& name, std::string_view bytes)>& visit) {
  const ZipArchive archive(path);
  for (size_t index = 0; index < archive.size(); ++index) visit(archive.name(index), archive.unpack(index).bytes);
}

}  // namespace planish
