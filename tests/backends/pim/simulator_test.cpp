#include "backends/pim/simulator/simulator.h"

#include "backends/pim/codegen/tiling.h"
#include "backends/pim/matrix.h"
#include "backends/pim/pim_support.h"
#include "backends/pim/simulator/checker.h"
#include "backends/pim/simulator/controller.h"
#include "backends/pim/simulator/lanes.h"

namespace planish::pim {
namespace {

TEST(PimLanes, EveryResultIsRoundedAsFp16Does) {
  constexpr int kAll = 1 << 16;
  std::vector<Half> halves(kAll);
  for (int bits = 0; bits < kAll; ++bits) halves[bits].bits = static_cast<uint16_t>(bits);
  std::vector<float> a(kAll);
  std::vector<float> sums(kAll);
  std::vector<float> products(kAll);
  widen_lanes(halves.data(), a.data(), kAll);
  const auto same = [](float first, Half second) {
    const auto wide = static_cast<float>(second);
    return std::isnan(first) ? std::isnan(wide) : std::bit_cast<uint32_t>(first) == std::bit_cast<uint32_t>(wide);
  };
  std::vector<float> b = a;
  for (int round = 0; round < 16; ++round) {
    std::ranges::shuffle(b, test_random());
    add_lanes(a.data(), b.data(), sums.data(), kAll);
    multiply_lanes(a.data(), b.data(), products.data(), kAll);
    for (int lane = 0; lane < kAll; ++lane)
      ASSERT_TRUE(same(a[lane], halves[lane]) && same(sums[lane], Half(a[lane] + b[lane])) &&
                  same(products[lane], Half(a[lane] * b[lane])))
          << a[lane] << " and " << b[lane];
  }
}

TEST(PimInstruction, FitsInThirtyTwoBits) {
  using enum Operand::Place;
  const Instruction mad{Opcode::mad, {grf_b, 12, true}, {bank}, {srf_m, 0, true}, false, 4};
  EXPECT_EQ(mad.text(), "MAD GRF_B[12 + col % 4], BANK, SRF_M[col % 4], SRF_A[col % 4]");
  for (const Instruction& one : {mad, Instruction{Opcode::mov, {bank}, {grf_a, 15}, {}, true, 16},
                                 Instruction{.opcode = Opcode::jump, .distance = 255, .repeats = (1 << 20) - 1}})
    EXPECT_EQ(Instruction::decoded(one.encoded()), one);
  EXPECT_ANY_THROW((Instruction{Opcode::mac, {grf_a}, {bank}, {srf_m}}.encoded()));
  EXPECT_ANY_THROW((Instruction{Opcode::add, {grf_a}, {bank}, {bank}}.encoded()));
}

// Plain accesses, which often change their row, around a time in all-bank mode.
std::vector<Request> random_requests(const Hardware& device) {
  std::vector<Request> requests;
  for (const int phase : {0, 1, 2}) {
    for (int index = 0; index < 1500; ++index) {
      const Request::Kind last = requests.empty() || index == 0 ? Request::Kind::read : requests.back().kind;
      requests.push_back({.kind = random_between(0, 5) ? last : static_cast<Request::Kind>(random_between(0, 1)),
                          .follows_fence = index % 8 == 0,
                          .bank = static_cast<uint8_t>(random_between(0, phase == 1 ? 1 : device.banks() - 1)),
                          .row = index % 500 < 250 ? random_between(0, 2) : 0});
    }
    if (phase < 2) requests.push_back({.kind = Request::Kind::switch_mode, .row = device.all_bank_row() + phase});
  }
  return requests;
}

TEST(PimController, KeepsTheRulesOfAnyDevice) {
  for (int round = 0; round < 60; ++round) {
    Hardware device = round ? random_device() : Hardware();
    device.queue = 1 << random_between(0, 7);
    const Trace trace = schedule_commands(device, random_requests(device), random_between(0, device.timing.tREFI));
    EXPECT_EQ(first_violation(device, trace), std::nullopt) << round;
  }
}

TEST(PimController, TakesWhatTheTableSays) {
  const Hardware device;
  const auto cycles_of = [&](const std::vector<Request>& requests) {
    std::vector<int64_t> cycles;
    for (const Command& command : schedule_commands(device, requests, 1000).commands) cycles.push_back(command.cycle);
    return cycles;
  };
  // ACT, RD, RD, PRE at tRAS, ACT, WR, and PRE after the write's recovery or tRAS.
  EXPECT_EQ(cycles_of({{}, {}, {.kind = Request::Kind::write, .row = 1}}),
            (std::vector<int64_t>{0, 14, 18, 33, 47, 57, 83}));
}

TEST(PimChecker, FindsEachRuleThatAControllerCutsShort) {
  Hardware device;
  // Otherwise other rules imply these two.
  device.timing.tRC += 8;
  device.timing.tFAW += 40;
  const std::vector<Request> requests = random_requests(device);
  for (const auto& [name, field] :
       std::initializer_list<std::pair<std::string, int Timing::*>>{{"tRCD_read", &Timing::tRCD_read},
                                                                    {"tRCD_write", &Timing::tRCD_write},
                                                                    {"tRAS", &Timing::tRAS},
                                                                    {"tRP", &Timing::tRP},
                                                                    {"tRC", &Timing::tRC},
                                                                    {"tRRD_S", &Timing::tRRD_S},
                                                                    {"tRRD_L", &Timing::tRRD_L},
                                                                    {"tFAW", &Timing::tFAW},
                                                                    {"tRTP", &Timing::tRTP},
                                                                    {"tWR", &Timing::tWR},
                                                                    {"tCCD_S", &Timing::tCCD_S},
                                                                    {"tCCD_L", &Timing::tCCD_L},
                                                                    {"tWTR_S", &Timing::tWTR_S},
                                                                    {"tWTR_L", &Timing::tWTR_L},
                                                                    {"tRTRS", &Timing::tRTRS},
                                                                    {"tRFC", &Timing::tRFC}}) {
    Hardware hasty = device;
    --(hasty.timing.*field);
    EXPECT_THAT(first_violation(device, schedule_commands(hasty, requests, 100)).value_or(""),
                testing::StartsWith(name + " at cycle"));
  }
  EXPECT_THAT(first_violation(device, schedule_commands(device, requests, INT32_MAX)).value_or(""),
              testing::StartsWith("tREFI"));
}

TEST(PimChecker, FindsAnyMissingActivationAndAnEarlyEnd) {
  const Hardware device;
  Trace trace = schedule_commands(device, random_requests(device), 100);
  for (size_t index = 0; index < 300; ++index) {
    if (trace.commands[index].kind != Command::Kind::activate) continue;
    Trace broken = trace;
    broken.commands.erase(broken.commands.begin() + static_cast<ptrdiff_t>(index));
    EXPECT_THAT(first_violation(device, broken).value_or(""), testing::StartsWith("opening a row first"));
  }
  --trace.cycles;
  EXPECT_EQ(first_violation(device, trace), "counting all its cycles");
}

TEST(PimScript, HoldsInAnyOrderBetweenItsFences) {
  for (const int64_t outputs : {20, 3000}) {  // lanes are inputs, and then outputs
    const auto whole_numbers = [](std::vector<int64_t> shape) {
      const Tensor tensor(DType::f32, std::move(shape));
      for (float& value : tensor.values<float>()) value = static_cast<float>(random_between(-3, 3));
      return tensor;
    };
    const Tensor weight = whole_numbers({outputs, 700});
    const Tensor x = whole_numbers({2, 700});
    Simulator simulator({.channels = 3});
    Timeline timeline(simulator);
    Matrix matrix(simulator, {{make_constant(weight)}}, true);
    EXPECT_EQ(matrix.tiling().choice().lanes_are_outputs, outputs > 20);
    matrix.load(timeline);
    ScriptWriter writer(simulator.device());
    const Tiling::Job job = matrix.tiling().add_to(writer, matrix.tape(), 2, false);
    PreparedScript prepared = simulator.prepare(writer.finish());
    for (auto first = prepared.requests.begin(); first->row != simulator.device().single_bank_row();) {
      const auto end =
          std::find_if(first + 1, prepared.requests.end(), [](const Request& one) { return one.follows_fence; });
      std::shuffle(std::exchange(first, end), end, test_random());
    }
    ThreadPool threads(1);
    std::vector<float> sums(2 * outputs);
    simulator.run(
        prepared, threads,
        [&](int channel, Half* bursts) { matrix.feed(job, x.values<float>().data(), channel, bursts); },
        [&](int channel, const Half* bursts) { matrix.collect(job, channel, bursts, sums.data()); });
    Graph graph;
    graph.add_output("y", times(input_like(graph, x), weight).value);
    EXPECT_EQ(sums, values_of(run_as_defined(graph, {x})[0]));
  }
}

}  // namespace
}  // namespace planish::pim
