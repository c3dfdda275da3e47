#include "formats/zip_reader.h"

#include <zip.h>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"

namespace planish {

void for_each_zip_entry(const Path& path,
                        const std::function<void(const std::string& name, std::string_view bytes)>& visit) {
  const auto check = [&](bool is_sound) {
    if (!is_sound) fail("{} is damaged or is no zip archive. Save it again.", path.string());
  };
  const MappedFile file(path);
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> source(
      zip_source_buffer_create(file.bytes().data(), file.bytes().size(), 0, nullptr), zip_source_free);
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(zip_open_from_source(source.get(), ZIP_RDONLY, nullptr),
                                                               zip_discard);
  check(archive != nullptr);
  zip_source_keep(source.get());  // the archive frees it too

  const uint64_t limit = memory_limit() / 2;
  uint64_t total = 0;
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    check_interrupt();
    zip_stat_t entry;
    check(zip_stat_index(archive.get(), index, 0, &entry) == 0);
    if (entry.size > limit - total)
      fail("{} unpacks to more than {}, half of the memory. Give a part of it.", path.string(), bytes_text(limit));
    total += entry.size;
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream(zip_fopen_index(archive.get(), index, 0),
                                                                    zip_fclose);
    // Untouched until it is filled. Reading past the end is what checks the CRC.
    const auto bytes = std::make_unique_for_overwrite<char[]>(entry.size + 1);
    check(stream && zip_fread(stream.get(), bytes.get(), entry.size) == entry.size &&
          zip_fread(stream.get(), &bytes[entry.size], 1) == 0);
    visit(entry.name, {bytes.get(), entry.size});
  }
}

}  // namespace planish
