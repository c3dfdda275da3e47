#include <map>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "calib/sample_files.h"
#include "formats/table.h"
#include "media/image.h"

namespace planish {
namespace {

constexpr size_t kMaxImages = 10'000'000;
constexpr int kMaxFolderDepth = 16;

struct FolderContents {
  std::vector<Path> images;  // relative, and sorted
  std::optional<Path> labels;

  explicit FolderContents(const Path& folder) {
    namespace fs = std::filesystem;
    int64_t unread = 0;
    for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink), end;
         entry != end; ++entry) {
      check_interrupt();
      const std::string name = lower_case(entry->path().filename().string());
      const Path extension = Path(name).extension();
      if (name.starts_with('.') || name == "__macosx") {
        entry.disable_recursion_pending();
      } else if (extension == ".jpg" || extension == ".jpeg" || extension == ".png") {
        images.push_back(entry->path().lexically_relative(folder));
      } else if (entry.depth() == 0 && (name == "labels.tsv" || name == "labels.csv")) {
        if (labels) fail("{} has two tables of labels. Keep one.", folder.string());
        labels = entry->path();
      }
      for (const char* other : {".bmp", ".gif", ".webp", ".tif", ".tiff", ".heic"}) unread += extension == other;
      if (images.size() > kMaxImages || entry.depth() > kMaxFolderDepth)
        fail("{} has more than {} images or {} levels of folders. Give a part.", folder.string(), kMaxImages,
             kMaxFolderDepth);
    }
    if (images.empty()) fail("{} holds no JPEG or PNG images. Give a folder of those.", folder.string());
    if (unread)
      warn(fmt::format("{} images in {} are neither JPEG nor PNG, and are left out", unread, folder.string()));
    std::ranges::sort(images);
  }
};

std::map<Path, double> labels_in(const Table& table) {
  const std::optional<size_t> file = table.column({"file", "filename", "file_name", "image", "path"});
  const std::optional<size_t> label = table.label_column();
  if (!file || !label) fail("{} needs the columns file and label.", table.name());
  std::map<Path, double> labels;
  for (int64_t row = 0; row < table.size(); ++row) {
    std::string name = table.text(row, *file);
    std::ranges::replace(name, '\\', '/');
    const double value = table.number(row, *label);
    if (labels.emplace(Path(name).lexically_normal(), value).first->second != value)
      fail("{} gives {} a second label. Keep one.", table.place(row), name);
  }
  return labels;
}

// A folder's name is its class if all are numbers. Otherwise its rank is, as in torchvision and Keras.
std::map<Path, double> labels_by_folder(const std::vector<Path>& images, BatchList& list) {
  std::map<std::string, double> classes;
  for (const Path& image : images)
    if (image.has_parent_path()) classes[*image.begin()] = 0;
  list.is_grouped_by_class = !classes.empty();
  const bool are_numbers =
      std::ranges::all_of(classes, [](const auto& entry) { return parse_number(entry.first).has_value(); });
  for (auto& [name, label] : classes)
    label = are_numbers ? *parse_number(name) : static_cast<double>(list.named_classes++);
  std::map<Path, double> labels;
  for (const Path& image : images)
    if (image.has_parent_path()) labels[image] = classes[*image.begin()];
  return labels;
}

}  // namespace

BatchList list_images(const Path& folder, const Graph& model, const Preprocess& preprocess) {
  const Values& inputs = model.inputs();
  const auto is_image = [](const Value* input) { return input->name != "pixel_mask"; };
  if (std::ranges::count_if(inputs, is_image) != 1)
    fail("{} holds images, but the model has {} inputs. Give an .npz file with all of them.", folder.string(),
         inputs.size());
  const FolderContents contents(folder);
  BatchList list{.count = std::ssize(contents.images)};
  std::map<Path, double> labels;
  try {
    labels = contents.labels ? labels_in(Table(*contents.labels)) : labels_by_folder(contents.images, list);
    for (const Path& image : contents.images)
      if (!labels.empty() && !labels.contains(image))
        fail("{} has no label. Give it one, or move it away.", (folder / image).string());
  } catch (const Error& error) {
    list.label_fault = error.what();
    labels.clear();
  }
  list.at = [=, images = contents.images](int64_t index) {
    Batch batch;
    for (const Value* input : inputs) {
      const Tensor whole = make_tensor(DType::u8, {1, preprocess.height, preprocess.width},
                                       std::vector<uint8_t>(preprocess.height * preprocess.width, 1));
      const Tensor pixels = is_image(input) ? preprocess.apply(read_image(folder / images[index])) : whole;
      const Tensor& given = batch[input->name] = converted(pixels, input->type.dtype);
      if (is_image(input) && !is_float(given.dtype()) &&
          !std::ranges::equal(converted(given, DType::f32).values<float>(), pixels.values<float>()))
        fail<UsageError>(
            "the preprocessing gives numbers that do not fit '{}', which is {}. Check scale, mean and std.",
            input->name, input->type.text());
    }
    if (!labels.empty()) batch[kLabelsKey] = make_tensor<double>(DType::f64, {1}, {labels.at(images[index])});
    return batch;
  };
  return list;
}

}  // namespace planish
