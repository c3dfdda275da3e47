#include <planish/planish.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw planish::UsageError("give a model and a text");
  planish::Model model(argv[1]);
  std::cout << model.generate(argv[2], {.max_tokens = 16, .sampling = {.temperature = 0}}).text << '\n';
} catch (const planish::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
