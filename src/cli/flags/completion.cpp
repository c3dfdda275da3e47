// Scripts for shells, made from the flags themselves so that they cannot fall behind.

#include <fmt/ranges.h>

#include "cli/flags/command_line.h"
#include "cli/output.h"

namespace planish::cli {
namespace {

std::vector<const CLI::App*> shown_commands(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* command) { return !command->get_group().empty(); });
}

std::vector<std::string> spellings_of(const CLI::Option* option) {
  std::vector<std::string> spellings;
  for (const std::string& name : option->get_snames()) spellings.push_back("-" + name);
  for (const std::string& name : option->get_lnames()) spellings.push_back("--" + name);
  return spellings;
}

std::string flags_of(const CLI::App* command) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : command->get_options())
    std::ranges::copy(spellings_of(option), std::back_inserter(flags));
  return fmt::to_string(fmt::join(flags, " "));
}

// Those that its help lists in braces, with spaces between them.
std::string choices_of(const CLI::Option* option) {
  std::string type = option->get_type_name();
  const size_t brace = type.find('{');
  if (brace == std::string::npos) return "";
  std::ranges::replace(type, ',', ' ');
  return type.substr(brace + 1, type.find('}') - brace - 1);
}

std::string with_backslashes(std::string_view text, std::string_view specials) {
  std::string escaped;
  for (const char c : text) (specials.find(c) == std::string_view::npos ? escaped : escaped += '\\') += c;
  return escaped;
}

std::string bash_script(const CLI::App& app) {
  std::string commands, choices, flags;
  for (const CLI::App* command : shown_commands(app)) {
    const std::string& name = command->get_name();
    commands += name + " ";
    flags += fmt::format("  '{} '*) [[ $2 != -* ]] || words='{}' ;;\n", name, flags_of(command));
    for (const CLI::Option* option : command->get_options())
      if (const std::string words = choices_of(option); !words.empty())
        choices +=
            fmt::format("  '{} {}') words='{}' ;;\n", name, option->nonpositional() ? option->get_name() : name, words);
  }
  return fmt::format(R"sh(_planish() {{
  local words=
  if ((COMP_CWORD == 1)); then words='{}{}'; else case "${{COMP_WORDS[1]}} $3" in
{}{}  esac; fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -o default -F _planish planish
)sh",
                     commands, flags_of(&app), choices, flags);
}

// For within double quotes, and then zsh's own syntax.
std::string zsh_text(const std::string& text) { return with_backslashes(with_backslashes(text, "\\[]:"), "\\\"$`"); }

std::string zsh_specifications(const CLI::App* command) {
  std::string all;
  for (const CLI::Option* option : command->get_options()) {
    const std::string words = choices_of(option);
    const std::string value = option->get_items_expected_max() == 0 ? ""
                              : words.empty()                       ? ":value:_files"
                                                                    : ":value:(" + words + ")";
    if (!option->nonpositional()) all += fmt::format(" \\\n    \"*{}\"", value);
    for (const std::string& flag : spellings_of(option))
      all += fmt::format(" \\\n    \"*{}[{}]{}\"", flag, zsh_text(option->get_description()), value);
  }
  return all;
}

std::string zsh_script(const CLI::App& app) {
  std::string commands, cases;
  for (const CLI::App* command : shown_commands(app)) {
    commands += fmt::format("\n    \"{}:{}\"", command->get_name(), zsh_text(command->get_description()));
    cases += fmt::format("  {}) _arguments{} ;;\n", command->get_name(), zsh_specifications(command));
  }
  return fmt::format(R"sh(#compdef planish
_planish() {{
  local commands=({})
  if ((CURRENT == 2)); then _describe command commands || compadd -- {}; return; fi
  shift words && ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _planish "$@"; else compdef _planish planish; fi
)sh",
                     commands, flags_of(&app), cases);
}

std::string fish_lines(const CLI::App* command, const std::string& condition) {
  std::string lines;
  for (const CLI::Option* option : command->get_options()) {
    const std::string words = choices_of(option);
    if (!option->nonpositional() && words.empty()) continue;
    lines += fmt::format("complete -c planish -n '{}'", condition);
    for (const std::string& name : option->get_snames()) lines += " -s " + name;
    for (const std::string& name : option->get_lnames()) lines += " -l " + name;
    if (option->get_items_expected_max() > 0) lines += words.empty() ? " -r" : " -x -a '" + words + "'";
    lines += fmt::format(" -d '{}'\n", with_backslashes(option->get_description(), "\\'"));
  }
  return lines;
}

std::string fish_script(const CLI::App& app) {
  std::string script = fish_lines(&app, "__fish_use_subcommand");
  for (const CLI::App* command : shown_commands(app))
    script += fmt::format("complete -c planish -n __fish_use_subcommand -f -a {} -d '{}'\n{}", command->get_name(),
                          with_backslashes(command->get_description(), "\\'"),
                          fish_lines(command, "__fish_seen_subcommand_from " + command->get_name()));
  return script;
}

}  // namespace

void add_completion(CommandLine& line) {
  CLI::App* command = line.app.add_subcommand("completion", "Print a script that completes commands and flags");
  const auto write = [&app = line.app](const std::string& shell) {
    print(shell == "bash" ? bash_script(app) : shell == "zsh" ? zsh_script(app) : fish_script(app));
  };
  command->add_option_function<std::string>("SHELL", write, "The shell")
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}));
  command->footer("Examples:\n  source <(planish completion bash)\n  planish completion fish | source");
}

}  // namespace planish::cli
