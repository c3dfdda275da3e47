#include "serve/scheduler.h"

#include "ops/attention.h"

namespace planish::serve {
namespace {

// Fewer tokens are not worth the copy of a page, or a step's wait.
constexpr int64_t kShortestPrefix = 16;
// Each has a row of logits.
constexpr int64_t kMostScoredInStep = 256;

// Its present is then far larger than its pages say.
bool holds_whole_batch(const Sequence& sequence) {
  return sequence.present && std::ranges::any_of(*sequence.present, [](const Tensor& output) {
           return output.shape().size() == 4 && output.shape()[0] > 1;
         });
}

}  // namespace

Scheduler::Scheduler(Decoder& decoder, ThreadPool& threads, const SchedulerLimits& limits, Metrics& metrics)
    : decoder_(decoder), threads_(threads), limits_(limits), metrics_(metrics), cache_(decoder, limits.boundary) {
  metrics_.pages = limits.pages;
}

void Scheduler::submit(std::vector<Job> jobs) {
  std::vector<Task> tasks;
  tasks.reserve(jobs.size());
  for (Job& job : jobs) tasks.push_back({std::move(job)});
  inbox_.add(std::move(tasks));
}

std::vector<bool> Scheduler::active_pages() const {
  std::vector<bool> active(decoder_.ledger().ever_used());
  for (const Task& task : running_)
    for (const int64_t page : task.sequence->pages) active[page] = true;
  return active;
}

int64_t Scheduler::promised_pages() const {
  int64_t pages = 0;
  for (const Task& task : running_) pages += pages_for(std::ssize(task.tokens())) - std::ssize(task.sequence->pages);
  return pages;
}

Scheduler::Prefix Scheduler::best_prefix(const Task& task) const {
  Prefix best;
  if (!task.shares()) return best;
  const auto consider = [&](const Sequence& sequence) {
    const int64_t length = std::min(cache_.overlap(sequence, task.tokens()), task.completion->next_row());
    if (length >= kShortestPrefix && length >= best.length) best = {&sequence, length};
  };
  for (const std::unique_ptr<Sequence>& sequence : cache_.sequences()) consider(*sequence);
  for (const Task& other : running_)
    if (other.shares()) consider(*other.sequence);
  return best;
}

// Whether a running text is about to compute what this one would.
bool Scheduler::gains_by_waiting(const Task& task, const Prefix& prefix) const {
  const auto wanted = std::span(task.tokens()).first(task.completion->next_row());
  return task.shares() && std::ranges::any_of(running_, [&](const Task& other) {
           return other.shares() && cache_.are_alike(std::ssize(task.tokens()), std::ssize(other.tokens())) &&
                  std::ranges::mismatch(wanted, other.tokens()).in1 - wanted.begin() >=
                      std::max(prefix.length, other.sequence->length()) + kShortestPrefix;
         });
}

bool Scheduler::has_room(const Task& task, const Prefix& prefix) const {
  const std::vector<bool> active = active_pages();
  // A spare page for each running text, or the new one would soon be sent back.
  int64_t needed =
      std::ranges::count(active, true) + promised_pages() + std::ssize(running_) + pages_for(std::ssize(task.tokens()));
  for (int64_t page = 0; page < decoder_.shared_pages(prefix.length); ++page)
    needed -= active[prefix.source->pages[page]];
  return needed <= limits_.pages;
}

void Scheduler::start(Task& task, Prefix prefix) {
  task.sequence = std::make_unique<Sequence>(Sequence{.planned_length = std::ssize(task.tokens())});
  cache_.mark_used(prefix.source);
  const int64_t shared = decoder_.shared_pages(prefix.length);
  if (!cache_.shrink_to(limits_.pages - (pages_for(prefix.length) - shared), prefix.source))
    prefix.length = shared * PagedAttention::kPageTokens;
  try {
    if (prefix.length > 0) decoder_.copy_prefix(*prefix.source, *task.sequence, prefix.length);
  } catch (const std::exception&) {
    // A device's cache could not grow. The step will find that too, and say so.
    if (!limits_.survives_errors) throw;
    prefix.length = 0;
  }
  if (task.cached) return;
  task.cached = prefix.length;
  metrics_.prompt_tokens += task.completion->prompt_length();
  metrics_.cached_tokens += prefix.length;
}

void Scheduler::admit() {
  for (int64_t passed = 0; passed < std::ssize(waiting_) && std::ssize(running_) + passed < limits_.batch;) {
    Task& task = waiting_[passed];
    const Prefix prefix = best_prefix(task);
    if (gains_by_waiting(task, prefix)) {
      ++passed;
      continue;
    }
    if (!has_room(task, prefix)) return;
    start(task, prefix);
    running_.push_back(std::move(task));
    waiting_.erase(waiting_.begin() + passed);
  }
}

void Scheduler::make_room() {
  for (Task& task : running_) {
    const int64_t length = std::ssize(task.tokens());
    if (!cache_.are_alike(std::exchange(task.sequence->planned_length, length), length))
      decoder_.truncate(*task.sequence, 0);
  }
  while (!cache_.shrink_to(limits_.pages - promised_pages())) {
    PLANISH_CHECK(running_.size() > 1);
    release(running_.back());
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++metrics_.preemptions;
  }
}

// Half of a step goes to the oldest prompt, so that none starves, and the rest to those that are nearest their end.
void Scheduler::share_out() {
  std::vector<Task*> readers;
  for (Task& task : running_) {
    task.share = task.unread() == 1;
    if (task.share == 0) readers.push_back(&task);
  }
  if (readers.empty()) return;
  int64_t left = readers.size() < running_.size() ? limits_.chunk : std::max(limits_.chunk, decoder_.prompt_chunk());
  if (std::ranges::any_of(readers, [](const Task* task) { return task->completion->settings().scores_prompt; }))
    left = std::min(left, kMostScoredInStep);
  const auto give = [&](Task& task, int64_t most) {
    const int64_t more = std::min(most, task.unread() - task.share);
    task.share += more;
    left -= more;
  };
  give(*readers[0], ceil_div(left, int64_t{2}));
  std::ranges::stable_sort(readers, {}, [](const Task* task) { return task->unread() - task->share; });
  for (Task* task : readers) give(*task, left);
}

void Scheduler::step() {
  std::vector<Decoder::Extension> extensions;
  for (int64_t rows = 0; Task & task : running_) {
    const int64_t read = task.sequence->length();
    task.first_row = rows;
    rows += task.rows = std::max<int64_t>(read + task.share - task.completion->next_row(), 0);
    if (task.share > 0)
      extensions.push_back({task.sequence.get(), std::span(task.tokens()).subspan(read, task.share), task.rows});
  }
  ++metrics_.steps;
  Logits logits;
  try {
    logits = decoder_.step(extensions);
  } catch (const std::exception&) {
    if (!limits_.survives_errors) throw;
    for (Task& task : running_)
      if (task.share > 0) task.error = std::current_exception();
    return;
  }
  threads_.for_each(std::ssize(running_), [&](int64_t index, int) {
    Task& task = running_[index];
    try {
      for (int64_t row = 0; row < task.rows; ++row) task.completion->take(logits[task.first_row + row]);
    } catch (const std::exception&) {
      task.error = std::current_exception();
    }
  });
}

void Scheduler::deliver(Task& task) try {
  if (task.error) std::rethrow_exception(task.error);
  const Completion& completion = *task.completion;
  if (task.rows == 0 || completion.next_row() < completion.prompt_length()) return;
  if (completion.generated() == 1) metrics_.first_token.add(task.age.seconds());
  metrics_.generated_tokens += completion.generated() > 0;
  task.listener->hear(task.index, completion, *task.cached);
} catch (const std::exception& error) {
  task.error = std::current_exception();
  task.listener->fail(error);
}

void Scheduler::release(Task& task) {
  if (task.error || !task.shares() || task.sequence->length() < kShortestPrefix || holds_whole_batch(*task.sequence))
    decoder_.truncate(*task.sequence, 0);
  else
    cache_.keep(std::move(task.sequence));
}

void Scheduler::tidy_up() {
  for (Task& task : running_) {
    if (!task.error && !task.completion->stop_reason() && !task.listener->has_left()) continue;
    release(task);
    task.completion.reset();
  }
  std::erase_if(running_, [](const Task& task) { return !task.completion; });

  // Counted from the sequences, so that a page that none holds would show as active.
  std::vector<bool> is_counted = active_pages();
  int64_t cached = 0;
  for (const std::unique_ptr<Sequence>& sequence : cache_.sequences())
    for (const int64_t page : sequence->pages) {
      cached += !is_counted[page];
      is_counted[page] = true;
    }
  const int64_t active = decoder_.ledger().in_use() - cached;
  cache_.shrink_to(active + limits_.kept_pages);
  metrics_.active_pages = active;
  metrics_.cached_pages = decoder_.ledger().in_use() - active;
  metrics_.running = std::ssize(running_);
  metrics_.waiting = std::ssize(waiting_);
}

void Scheduler::run() {
  while (inbox_.empty_into(waiting_, running_.empty() && waiting_.empty())) {
    std::erase_if(waiting_, [](const Task& task) { return task.listener->has_left(); });
    admit();
    make_room();
    metrics_.running = std::ssize(running_);
    metrics_.waiting = std::ssize(waiting_);
    share_out();
    if (!running_.empty()) step();
    for (Task& task : running_) deliver(task);
    tidy_up();
  }
}

}  // namespace planish::serve
